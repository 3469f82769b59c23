//! Compilation from wasm to machine code by Wasmtime, and the `--as-compiler` program, which does
//! so ahead of time as `wasmtime compile` does.
//!
//! Code is compiled and loaded under the one [`config`], so what the cache holds always fits the
//! engine that loads it. A domain has a configuration of its own, and a component that handles
//! requests has epoch interruption.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;
use std::{env, thread};

use libos_base::engine::{self, Launch, Role};
use rayon::ThreadPoolBuilder;
use wasmparser::{ComponentExport, Parser, Payload};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, Module};

use crate::adapt::adapt;
use crate::command::START;
use crate::preflight::{self, Interface};
use crate::{LoadError, domain, source};

/// The interface that a component exports to be served.
pub(crate) const HANDLER: &str = "wasi:http/incoming-handler";

/// A wasm file, compiled.
pub(crate) enum Code {
    Module(Module),
    Component(Component),
}

/// Compiles the file on standard input, and writes its serialized code to standard output.
pub fn main() -> ExitCode {
    let is_domain = env::args_os().nth(2).is_some_and(|role| role == Role::Domain.argument());
    match compile_standard_input(is_domain) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error gone, the status still tells.
            let _ = writeln!(io::stderr(), "error: standard input: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compile_standard_input(is_domain: bool) -> wasmtime::Result<()> {
    let source = source::read(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let binary = source::to_binary(&source, None)?;
    let code = if is_domain && is_library(&binary) {
        Code::Module(in_parallel(domain::code::config(), |engine| library(engine, &binary))?)
    } else {
        compile_any(config(), &binary, None)?
    };
    let code = match code {
        Code::Module(module) => module.serialize()?,
        Code::Component(component) => component.serialize()?,
    };
    let mut output = io::stdout().lock();
    output.write_all(&code)?;
    Ok(output.flush()?)
}

/// The Wasmtime configuration of every guest.
pub fn config() -> Config {
    let mut config = Config::new();
    config.wasm_simd(true).wasm_exceptions(true).wasm_tail_call(true);
    config.wasm_threads(true).shared_memory(true).wasm_branch_hinting(true);
    // Wasmtime walks frame pointers. Only native debuggers read these tables, and registering them
    // slows every start.
    config.native_unwind_info(false);
    config
}

/// [`config`], for the program of `launch`. It loads the same code.
pub(crate) fn config_for(launch: &Launch) -> Config {
    let mut config = config();
    // A server has a stack for each request.
    if launch.service.is_none() {
        let stack = engine::guest_stack(launch.stack_limit);
        config
            .max_wasm_stack(stack as usize)
            .async_stack_size((stack + engine::OWN_STACK) as usize);
    }
    config
}

/// Says what is wrong with a module or a component, binary or text, without compiling it.
pub fn validate(file: File, path: &Path) -> Result<(), LoadError> {
    preflight::validate(&source::to_binary(&source::read(file)?, Some(path))?).map(drop)
}

/// Adapts `config` to a process that has only `room` addresses, of which none faults.
pub(crate) fn without_paging(config: &mut Config, room: u64, many_instances: bool) {
    const GROWTH: u64 = 4 << 20;
    config.signals_based_traps(false).memory_init_cow(false);
    config.memory_guard_size(0).guard_before_linear_memory(false).gc_heap_guard_size(0);
    // WALI's mappings, and threads, need a memory that stays where it is.
    config.memory_may_move(many_instances);
    config.memory_reservation(if many_instances { GROWTH } else { room / 4 / GROWTH * GROWTH });
    config.memory_reservation_for_growth(GROWTH);
    config
        .gc_heap_reservation(GROWTH)
        .gc_heap_reservation_for_growth(GROWTH)
        .gc_heap_may_move(true);
}

/// Compiles a module, binary or text, on every processor. No thread outlives the call.
///
/// `path` names the file in messages about its text.
pub fn compile(config: Config, source: &[u8], path: Option<&Path>) -> Result<Module, LoadError> {
    let binary = source::to_binary(source, path)?;
    if Parser::is_component(&binary) {
        return Err(LoadError::Component);
    }
    module(config, &binary)
}

/// As [`compile`], for a module or a component.
pub(crate) fn compile_any(
    config: Config,
    source: &[u8],
    path: Option<&Path>,
) -> Result<Code, LoadError> {
    let binary = source::to_binary(source, path)?;
    if Parser::is_component(&binary) {
        component(config, &binary).map(Code::Component)
    } else {
        module(config, &binary).map(Code::Module)
    }
}

/// Compiles a domain's module, binary or text, as it stands.
pub(crate) fn compile_for(
    engine: &Engine,
    source: &[u8],
    path: &Path,
) -> Result<Module, LoadError> {
    let binary = source::to_binary(source, Some(path))?;
    if Parser::is_component(&binary) {
        return Err(LoadError::ComponentDomain);
    }
    with_workers(|| library(engine, &binary))
}

fn library(engine: &Engine, binary: &[u8]) -> Result<Module, LoadError> {
    Module::from_binary(engine, binary).map_err(LoadError::Invalid)
}

fn is_library(binary: &[u8]) -> bool {
    !Parser::is_component(binary) && !Interface::of(binary).exports(START)
}

fn module(config: Config, binary: &[u8]) -> Result<Module, LoadError> {
    let binary = adapt(binary);
    in_parallel(config, |engine| Module::from_binary(engine, &binary).map_err(LoadError::Invalid))
}

fn component(mut config: Config, binary: &[u8]) -> Result<Component, LoadError> {
    if handles_requests(binary) {
        // Nothing interrupts a wait on a shared memory, and no limit sees one grow.
        config.epoch_interruption(true).wasm_threads(false);
    }
    in_parallel(config, |engine| {
        Component::from_binary(engine, binary).map_err(LoadError::InvalidComponent)
    })
}

fn handles_requests(component: &[u8]) -> bool {
    let is_handler = |export: ComponentExport| export.name.name.starts_with(HANDLER);
    Parser::new(0).parse_all(component).map_while(Result::ok).any(|payload| match payload {
        Payload::ComponentExportSection(exports) => exports.into_iter().flatten().any(is_handler),
        _ => false,
    })
}

fn in_parallel<T: Send>(
    config: Config,
    compile: impl FnOnce(&Engine) -> Result<T, LoadError> + Send,
) -> Result<T, LoadError> {
    let engine = Engine::new(&config).map_err(LoadError::Engine)?;
    with_workers(|| compile(&engine))
}

/// Left to itself Wasmtime would use rayon's global pool, whose threads never end.
fn with_workers<T: Send>(compile: impl FnOnce() -> T + Send) -> T {
    let mut workers = Vec::new();
    let pool = ThreadPoolBuilder::new().spawn_handler(|worker| {
        workers.push(thread::Builder::new().spawn(|| worker.run())?);
        Ok(())
    });
    // The sandbox's limit on processes may leave no room for threads. This one is then a pool by
    // itself, for good, which fails only if it is one already.
    let alone = |_| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build();
    let code = match pool.build().or_else(alone) {
        Ok(pool) => pool.install(compile),
        Err(_) => compile(),
    };
    for worker in workers {
        worker.join().expect("rayon catches its workers' panics");
    }
    code
}

//! From wasm to machine code, and the `--as-compiler` program.
//!
//! Code is compiled and loaded under the one [`config`], so what the cache holds always fits the
//! engine that loads it. The one difference is that a module which can catch signals is interruptible.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use wasmtime::{Config, Engine, Module};

use crate::LoadError;
use crate::adapt::Needs;

/// The magic number, version and layer that open a component.
const COMPONENT_HEADER: &[u8] = b"\0asm\x0d\x00\x01\x00";

/// Compiles the module on standard input, and writes its serialized code to standard output.
pub fn main() -> ExitCode {
    match compile_standard_input() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // With standard error gone, the status still tells.
            let _ = writeln!(io::stderr(), "error: standard input: {error}");
            ExitCode::FAILURE
        }
    }
}

fn compile_standard_input() -> wasmtime::Result<()> {
    let mut source = Vec::new();
    io::stdin().read_to_end(&mut source)?;
    let code = compile(config(), &source, None)?.serialize()?;
    let mut output = io::stdout().lock();
    output.write_all(&code)?;
    Ok(output.flush()?)
}

/// The Wasmtime configuration of every guest.
pub fn config() -> Config {
    let mut config = Config::new();
    config.wasm_simd(true).wasm_exceptions(true).wasm_tail_call(true);
    config.wasm_threads(true).shared_memory(true);
    // Wasmtime walks frame pointers. Only native debuggers read these tables, and registering them
    // slows every start.
    config.native_unwind_info(false);
    config
}

/// Compiles a module, binary or text, on every processor. No thread outlives the call.
///
/// `path` names the file in messages about its text.
pub fn compile(
    mut config: Config,
    source: &[u8],
    path: Option<&Path>,
) -> Result<Module, LoadError> {
    let binary = wat::Parser::new().parse_bytes(path, source)?;
    if binary.starts_with(COMPONENT_HEADER) {
        return Err(LoadError::Component);
    }
    let needs = Needs::of(&binary);
    let binary = needs.adapt(&binary);
    config.epoch_interruption(needs.signals);
    let mut build = |parallel| {
        let engine = Engine::new(config.parallel_compilation(parallel));
        Module::from_binary(&engine.map_err(LoadError::Engine)?, &binary)
            .map_err(LoadError::Invalid)
    };

    // Left to itself Wasmtime would use rayon's global pool, whose threads never end.
    let mut workers = Vec::new();
    let pool = rayon::ThreadPoolBuilder::new().spawn_handler(|worker| {
        workers.push(thread::Builder::new().spawn(|| worker.run())?);
        Ok(())
    });
    let module = match pool.build() {
        Ok(pool) => pool.install(|| build(true)),
        // The sandbox's limit on processes may leave no room for threads.
        Err(_) => build(false),
    };
    for worker in workers {
        worker.join().expect("rayon catches its workers' panics");
    }
    module
}

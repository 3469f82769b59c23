//! WASI 0.2 components, on Wasmtime's own implementation of WASI.
//!
//! That implementation is told to allow everything. Its system calls are those of the engine, a
//! process like any other, so the kernel applies the policy to them.

mod host;
mod read_only;
mod serve;
mod stdin;

use std::mem::ManuallyDrop;
use std::{io, panic, process};

use libos_base::engine::Launch;
use tokio::runtime;
use wasmparser::types::Types;
use wasmtime::component::Component;
use wasmtime::{Store, Trap, WasmBacktrace, format_err};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::p2::bindings::CommandPre;

pub use self::host::linker;
use self::host::{Environment, Host};
pub use self::serve::serve;
use crate::command::{Ending, report_exit};
use crate::compiler::HANDLER;
use crate::imports::{self, Import};
use crate::message::quoted;
use crate::{LoadError, preflight};

const RUN: &str = "wasi:cli/run";

/// Checks the names of what a component imports and exports, without compiling it.
pub fn check(binary: &[u8], types: &Types, launch: &Launch) -> Result<(), LoadError> {
    let exports = |interface: &str| {
        let mut names = imports::RELEASES.map(|release| format!("{interface}@0.2.{release}"));
        names.any(|name| types.component_item_for_export(&name).is_some())
    };
    check_exports(exports, launch)?;
    let imports = imports::of_component(binary).map_err(LoadError::InvalidComponent)?;
    match imports.iter().find(|it| !it.is_provided && preflight::has_functions(types, &it.name)) {
        Some(Import { name, .. }) => Err(LoadError::Unlinkable(format_err!(
            "it imports {}, which Clathra does not provide",
            quoted(name)
        ))),
        None => Ok(()),
    }
}

fn check_exports(exports: impl Fn(&str) -> bool, launch: &Launch) -> Result<(), LoadError> {
    match launch.service {
        _ if launch.invoke.is_some() => Err(LoadError::InvokedComponent),
        Some(_) if !exports(HANDLER) => Err(LoadError::NoHandler),
        None if !exports(RUN) && exports(HANDLER) => Err(LoadError::Handler),
        None if !exports(RUN) => Err(LoadError::NoRun),
        _ => Ok(()),
    }
}

/// Runs a `wasi:cli` command as this process.
pub fn run(component: &Component, launch: &Launch) -> Result<Ending, LoadError> {
    check_exports(|interface| exports(component, interface), launch)?;
    let linked = CommandPre::new(host::link(component)?).map_err(LoadError::Engine)?;
    let host = Environment::new(launch)?.host();
    // Neither is ever freed, as the process ends with them.
    let runtime = ManuallyDrop::new(
        runtime::Builder::new_current_thread().enable_all().build().map_err(LoadError::Thread)?,
    );
    let mut store = ManuallyDrop::new(Store::new(component.engine(), host));
    // A command that is also a handler is interruptible, but nothing here advances the epoch.
    store.set_epoch_deadline(1);
    store.set_max_component_handles(usize::MAX);
    end_for_lack_of_threads(launch.clone());
    runtime.block_on(start(&linked, &mut store))
}

/// Tokio panics if it cannot start a thread, and Wasmtime has no error to give the guest for that.
/// This makes it an error like the engine's others.
fn end_for_lack_of_threads(launch: Launch) {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or_default();
        match message.strip_prefix("OS can't spawn worker thread: ") {
            Some(cause) => {
                let error = LoadError::Thread(io::Error::other(cause));
                process::exit(report_exit(&launch, Err(error)).into())
            }
            None => report(panic),
        }
    }));
}

async fn start(linked: &CommandPre<Host>, store: &mut Store<Host>) -> Result<Ending, LoadError> {
    let outcome = match linked.instantiate_async(&mut *store).await {
        Ok(command) => command.wasi_cli_run().call_run(store).await,
        // The start functions of its modules run during instantiation.
        Err(error) if error.is::<Trap>() || error.is::<WasmBacktrace>() => Err(error),
        Err(error) => return Err(LoadError::Engine(error)),
    };
    Ok(match outcome {
        Ok(result) => Ending::Exit(result.is_err().into()),
        Err(error) => match error.downcast_ref() {
            Some(&I32Exit(status)) => Ending::Exit(status as u8),
            None => Ending::Trap(error),
        },
    })
}

/// Whether `component` exports `interface`, at any version 0.2.
fn exports(component: &Component, interface: &str) -> bool {
    component.get_export_index(None, format!("{interface}@0.2.0").as_str()).is_some()
}

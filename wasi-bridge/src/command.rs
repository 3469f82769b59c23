//! Runs a module as a command: from its `_start` to its exit.

use std::mem::ManuallyDrop;

use libos_core::abi::engine::Launch;
use wasmtime::{
    ExternType, Instance, Linker, Module, Store, Trap, UnknownImportError, WasmBacktrace,
};

use crate::preview1::{self, Exit, Wasi};
use crate::{Kernel, LoadError};

/// How a guest ended.
#[derive(Debug)]
pub enum Ending {
    /// It returned, or called `proc_exit`. As on Linux, the status is the low byte of what it gave.
    Exit(u8),
    /// It trapped, or threw an exception that nothing caught.
    Trap(wasmtime::Error),
}

/// Runs `module` as the process that `kernel` belongs to.
///
/// The instance is never freed, as the process ends with it.
pub fn run<K: Kernel>(kernel: K, module: &Module, launch: &Launch) -> Result<Ending, LoadError> {
    let mut linker = Linker::new(module.engine());
    preview1::add_to_linker(&mut linker, |wasi: &Wasi<K>| wasi).map_err(LoadError::Engine)?;
    let linked = linker.instantiate_pre(module).map_err(link_error)?;
    match module.get_export("_start") {
        Some(ExternType::Func(start)) if start.params().len() + start.results().len() == 0 => {}
        _ => return Err(LoadError::NoStart),
    }

    let wasi = Wasi::new(kernel, module, launch)?;
    let mut store = ManuallyDrop::new(Store::new(module.engine(), wasi));
    let outcome = match linked.instantiate(&mut *store) {
        Ok(instance) => start(instance, &mut store),
        // A module's own start function runs during instantiation.
        Err(error) if error.is::<Trap>() || error.is::<Exit>() || error.is::<WasmBacktrace>() => {
            Err(error)
        }
        Err(error) => return Err(LoadError::Engine(error)),
    };
    Ok(match outcome {
        Ok(()) => Ending::Exit(0),
        Err(error) => match error.downcast_ref() {
            Some(&Exit(status)) => Ending::Exit(status as u8),
            None => Ending::Trap(error),
        },
    })
}

fn start<K: Kernel>(instance: Instance, store: &mut Store<Wasi<K>>) -> wasmtime::Result<()> {
    if let Some(memory) = instance.get_export(&mut *store, "memory") {
        store.data_mut().bind(memory);
    }
    instance.get_typed_func(&mut *store, "_start")?.call(store, ())
}

fn link_error(error: wasmtime::Error) -> LoadError {
    match error.downcast_ref::<UnknownImportError>() {
        Some(import) => {
            LoadError::MissingImport { module: import.module().into(), name: import.name().into() }
        }
        None => LoadError::Engine(error),
    }
}

//! Runs a module as a WASI command: from its `_start` to its exit. With `--invoke` it runs another
//! export, of a command or a reactor.

use std::io::{self, Write};
use std::mem::ManuallyDrop;

use libos_base::engine::Launch;
use wasmtime::{
    ExternType, Instance, InstancePre, Linker, Module, Store, Trap, UnknownImportError, Val,
    WasmBacktrace,
};

use crate::message::brief;
use crate::preview1::{self, Exit, Wasi};
use crate::{Kernel, LoadError, invoke};

/// The export that runs a command.
pub(crate) const START: &str = "_start";
/// The export that a reactor's start-up code is behind.
pub(crate) const INITIALIZE: &str = "_initialize";

pub(crate) const OWN_ERROR: u8 = 125;
const CANNOT_RUN: u8 = 126;
/// What a shell reports for `abort`.
const TRAPPED: u8 = 134;

/// Wasmtime keeps 20 frames, but a function's name may have any number of lines.
const BACKTRACE_LINES: usize = 64;

/// How a guest ended.
#[derive(Debug)]
pub enum Ending {
    /// It returned, or called `proc_exit`. As on Linux, the status is the low byte of what it gave.
    Exit(u8),
    /// It trapped, or threw an exception that nothing caught.
    Trap(wasmtime::Error),
}

impl From<wasmtime::Result<()>> for Ending {
    fn from(outcome: wasmtime::Result<()>) -> Self {
        match outcome {
            Ok(()) => Self::Exit(0),
            Err(error) => match error.downcast_ref() {
                Some(&Exit(status)) => Self::Exit(status as u8),
                None => Self::Trap(error),
            },
        }
    }
}

/// Runs `module` as the process that `kernel` belongs to.
///
/// The instance is never freed, as the process ends with it.
pub fn run<K: Kernel>(kernel: K, module: &Module, launch: &Launch) -> Result<Ending, LoadError> {
    let mut linker = Linker::new(module.engine());
    preview1::add_imports(&mut linker, module, |wasi: &Wasi<K>| wasi, None)
        .map_err(LoadError::Engine)?;
    let (linked, entry) = link(&linker, module, launch)?;
    let wasi = Wasi::new(kernel, module, launch)?;
    let mut store = ManuallyDrop::new(Store::new(module.engine(), wasi));
    let outcome = instantiate(&linked, &mut store)?.and_then(|instance| {
        if let Some(memory) = instance.get_export(&mut *store, "memory") {
            store.data_mut().bind(memory);
        }
        let results = entry.call(instance, &mut store)?;
        invoke::print(store.data().kernel(), &results)
    });
    Ok(outcome.into())
}

/// The export that runs a program, and its arguments.
pub(crate) struct Entry {
    name: String,
    arguments: Vec<Val>,
}

impl Entry {
    /// Returns the export's results. A reactor is initialized first.
    pub fn call<T: 'static>(
        &self,
        instance: Instance,
        store: &mut Store<T>,
    ) -> wasmtime::Result<Vec<Val>> {
        if self.name == START {
            return instance
                .get_typed_func(&mut *store, START)?
                .call(store, ())
                .map(|()| Vec::new());
        }
        if self.name != INITIALIZE
            && instance.get_func(&mut *store, START).is_none()
            && let Some(initialize) = instance.get_func(&mut *store, INITIALIZE)
        {
            initialize.call(&mut *store, &[], &mut [])?;
        }
        let function = instance.get_func(&mut *store, &self.name).expect("`link` has found it");
        let mut results = vec![Val::I32(0); function.ty(&*store).results().len()];
        function.call(store, &self.arguments, &mut results).map(|()| results)
    }
}

/// Finds the imports of `module`, and its entry.
pub(crate) fn link<T: 'static>(
    linker: &Linker<T>,
    module: &Module,
    launch: &Launch,
) -> Result<(InstancePre<T>, Entry), LoadError> {
    let linked = linker.instantiate_pre(module).map_err(link_error)?;
    let name = launch.invoke.as_deref().unwrap_or(START);
    let arguments = match module.get_export(name) {
        Some(ExternType::Func(ty))
            if name != START || ty.params().len() + ty.results().len() == 0 =>
        {
            invoke::arguments(name, &ty, launch.args.get(1..).unwrap_or_default())?
        }
        _ if name == START => return Err(LoadError::NoStart),
        _ => return Err(LoadError::NoExport(name.into())),
    };
    Ok((linked, Entry { name: name.into(), arguments }))
}

/// The inner error is the guest's: a module's own start function runs during instantiation.
pub(crate) fn instantiate<T: 'static>(
    linked: &InstancePre<T>,
    store: &mut Store<T>,
) -> Result<wasmtime::Result<Instance>, LoadError> {
    separate_guest_error(linked.instantiate(store))
}

/// Returns an error of the guest's as the inner result, and any other as the outer.
pub(crate) fn separate_guest_error<T>(
    outcome: wasmtime::Result<T>,
) -> Result<wasmtime::Result<T>, LoadError> {
    match outcome {
        Err(error)
            if !(error.is::<Trap>() || error.is::<Exit>() || error.is::<WasmBacktrace>()) =>
        {
            Err(LoadError::Engine(error))
        }
        outcome => Ok(outcome),
    }
}

pub(crate) fn link_error(error: wasmtime::Error) -> LoadError {
    match error.downcast_ref::<UnknownImportError>() {
        Some(import) => {
            LoadError::MissingImport { module: import.module().into(), name: import.name().into() }
        }
        None => LoadError::Engine(error),
    }
}

/// Says what went wrong, if anything, and gives the process's exit status.
pub(crate) fn report_exit(launch: &Launch, outcome: Result<Ending, LoadError>) -> u8 {
    let path = String::from_utf8_lossy(&launch.path);
    match outcome {
        Ok(Ending::Exit(status)) => status,
        Ok(Ending::Trap(trap)) => fail(TRAPPED, &format!("{path:?}: {}", describe(&trap))),
        Err(error) => {
            let verb = if launch.service.is_some() { "serve" } else { "run" };
            fail(CANNOT_RUN, &format!("cannot {verb} {path:?}: {}", error.with_help()))
        }
    }
}

/// The cause of a trap, and then its backtrace.
pub(crate) fn describe(trap: &wasmtime::Error) -> String {
    let backtrace = trap.downcast_ref::<WasmBacktrace>().map(ToString::to_string);
    let lines = backtrace.iter().flat_map(|text| text.lines()).take(BACKTRACE_LINES);
    lines.fold(brief(trap.root_cause()), |text, line| text + "\n" + &brief(line))
}

pub(crate) fn fail(status: u8, message: &str) -> u8 {
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "error: {message}");
    status
}

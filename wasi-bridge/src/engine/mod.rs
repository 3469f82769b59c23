//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod instruction;
mod launch;
mod sigpipe;

use std::io::{self, Write};
use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use wasmtime::{Linker, Module, Store};

use crate::LoadError;

const OWN_ERROR: u8 = 125;
const CANNOT_RUN: u8 = 126;
/// What a shell reports for `abort`.
const TRAPPED: u8 = 134;

/// Runs the wasm file that this process was started for.
pub fn main() -> ExitCode {
    sigpipe::restore();
    let launch = match launch::receive() {
        Ok(launch) => launch,
        Err(error) => return fail(OWN_ERROR, &format!("the engine has nothing to run: {error}")),
    };
    let path = String::from_utf8_lossy(&launch.path);
    match launch::module(&launch).and_then(|module| run(&module)) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(trap)) => fail(TRAPPED, &format!("{path:?}: {trap:?}")),
        Err(error) => {
            let help = error.help().map(|help| format!("\n  help: {help}")).unwrap_or_default();
            fail(CANNOT_RUN, &format!("cannot run {path:?}: {error}{help}"))
        }
    }
}

fn run(module: &Module) -> Result<wasmtime::Result<()>, LoadError> {
    let mut store = Store::new(module.engine(), ());
    let linker = Linker::new(module.engine());
    let instance = linker.instantiate(&mut store, module).map_err(LoadError::Engine)?;
    let start = instance.get_typed_func(&mut store, "_start").map_err(|_| LoadError::NoStart)?;
    Ok(start.call(&mut store, ()))
}

fn fail(status: u8, message: &str) -> ExitCode {
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "error: {message}");
    ExitCode::from(status)
}

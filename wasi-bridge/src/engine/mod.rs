//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod instruction;
mod launch;
mod sigpipe;

use std::io::{self, Write};
use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use wasmtime::WasmBacktrace;

use crate::command::{self, Ending};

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
    let module = launch::module(&launch);
    match module.and_then(|module| command::run(SyscallInstruction, &module, &launch)) {
        Ok(Ending::Exit(status)) => ExitCode::from(status),
        Ok(Ending::Trap(trap)) => {
            let backtrace = trap.downcast_ref::<WasmBacktrace>();
            let backtrace = backtrace.map(|frames| format!("\n{frames}")).unwrap_or_default();
            fail(TRAPPED, &format!("{path:?}: {}{backtrace}", trap.root_cause()))
        }
        Err(error) => {
            let help = error.help().map(|help| format!("\n  help: {help}")).unwrap_or_default();
            fail(CANNOT_RUN, &format!("cannot run {path:?}: {error}{help}"))
        }
    }
}

fn fail(status: u8, message: &str) -> ExitCode {
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "error: {message}");
    ExitCode::from(status)
}

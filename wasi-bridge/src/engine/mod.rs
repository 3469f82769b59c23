//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod instruction;
mod launch;
mod sigpipe;

use std::io::{self, Write};
use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use libos_core::abi::engine::Launch;
use wasmtime::WasmBacktrace;

use crate::command::{self, Ending};
use crate::{LoadError, wali};

const OWN_ERROR: u8 = 125;
const CANNOT_RUN: u8 = 126;
/// What a shell reports for `abort`.
const TRAPPED: u8 = 134;

/// Runs the wasm file that this process was started for.
pub fn main() -> ExitCode {
    sigpipe::restore();
    let launch = match launch::receive() {
        Ok(launch) => launch,
        Err(error) => {
            return fail(OWN_ERROR, &format!("the engine has nothing to run: {error}")).into();
        }
    };
    let outcome = launch::module(&launch).and_then(|module| {
        if wali::is_needed(&module) {
            wali::run(&module, &launch)
        } else {
            command::run(SyscallInstruction, &module, &launch)
        }
    });
    conclude(&launch, outcome).into()
}

/// Says what went wrong, if anything, and gives the process's exit status.
pub(crate) fn conclude(launch: &Launch, outcome: Result<Ending, LoadError>) -> u8 {
    let path = String::from_utf8_lossy(&launch.path);
    match outcome {
        Ok(Ending::Exit(status)) => status,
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

fn fail(status: u8, message: &str) -> u8 {
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "error: {message}");
    status
}

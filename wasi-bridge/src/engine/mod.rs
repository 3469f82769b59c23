//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod faults;
mod instruction;
mod launch;
mod sigpipe;

use std::io::{self, Write};
use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use libos_core::abi::engine::Launch;
use wasmtime::WasmBacktrace;

use crate::command::{self, Ending};
use crate::compiler::Code;
use crate::{LoadError, component, wali};

const OWN_ERROR: u8 = 125;
const CANNOT_RUN: u8 = 126;
/// What a shell reports for `abort`.
const TRAPPED: u8 = 134;

/// Runs the wasm file that this process was started for.
pub fn main() -> ExitCode {
    let launch = match launch::receive() {
        Ok(launch) => launch,
        Err(error) => {
            return fail(OWN_ERROR, &format!("the engine has nothing to run: {error}")).into();
        }
    };
    // A server outlives whatever reads its log.
    if launch.service.is_none() {
        sigpipe::restore();
    }
    let code = launch::code(&launch);
    faults::screen();
    let outcome = code.and_then(|code| match (code, &launch.service) {
        (Code::Module(module), None) if wali::is_needed(&module) => wali::run(&module, &launch),
        (Code::Module(module), None) => command::run(SyscallInstruction, &module, &launch),
        (Code::Module(_), Some(_)) => Err(LoadError::NoHandler),
        (Code::Component(code), None) => component::run(&code, &launch),
        (Code::Component(code), Some(service)) => component::serve(code, &launch, service),
    });
    conclude(&launch, outcome).into()
}

/// Says what went wrong, if anything, and gives the process's exit status.
pub(crate) fn conclude(launch: &Launch, outcome: Result<Ending, LoadError>) -> u8 {
    let path = String::from_utf8_lossy(&launch.path);
    match outcome {
        Ok(Ending::Exit(status)) => status,
        Ok(Ending::Trap(trap)) => fail(TRAPPED, &format!("{path:?}: {}", describe(&trap))),
        Err(error) => {
            let help = error.help().map(|help| format!("\n  help: {help}")).unwrap_or_default();
            let verb = if launch.service.is_some() { "serve" } else { "run" };
            fail(CANNOT_RUN, &format!("cannot {verb} {path:?}: {error}{help}"))
        }
    }
}

/// The cause of a trap, and then its backtrace.
pub(crate) fn describe(trap: &wasmtime::Error) -> String {
    let backtrace = trap.downcast_ref::<WasmBacktrace>();
    let backtrace = backtrace.map(|frames| format!("\n{frames}")).unwrap_or_default();
    format!("{}{backtrace}", trap.root_cause())
}

fn fail(status: u8, message: &str) -> u8 {
    // With standard error gone, the status still tells.
    let _ = writeln!(io::stderr(), "error: {message}");
    status
}

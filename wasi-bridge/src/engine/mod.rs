//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod borrowed_stack;
mod faults;
mod instruction;
mod joined;
mod launch;
mod requests;
mod sigpipe;

use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use libos_base::engine::LAUNCH;

use crate::command::{self, OWN_ERROR, conclude, fail};
use crate::compiler::Code;
use crate::{LoadError, component, domain, wali};

/// Runs the wasm file that this process was started for.
pub fn main() -> ExitCode {
    let launch = match launch::receive(LAUNCH) {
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
        (Code::Module(module), None) if domain::program::is_one(&module, &launch) => {
            domain::program::run(SyscallInstruction, &module, &launch)
        }
        (Code::Module(module), None) => command::run(SyscallInstruction, &module, &launch),
        (Code::Module(_), Some(_)) => Err(LoadError::NoHandler),
        (Code::Component(code), None) => component::run(&code, &launch),
        (Code::Component(code), Some(service)) => component::serve(code, &launch, service),
    });
    conclude(&launch, outcome).into()
}

//! The `--as-engine` program, which the kernel loads in place of a wasm file.

mod borrowed_stack;
mod elf_caller;
mod faults;
mod instruction;
mod launch;
mod requests;
mod sigpipe;

use std::process::ExitCode;

pub use instruction::SyscallInstruction;
use libos_base::engine::LAUNCH;

use crate::command::{self, OWN_ERROR, fail, report_exit};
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
    faults::install();
    let outcome = code.and_then(|code| match (code, &launch.service) {
        (Code::Module(module), None) if wali::is_needed(&module) => wali::run(&module, &launch),
        (Code::Module(module), None) if domain::program::uses_domains(&module, &launch) => {
            domain::program::run(SyscallInstruction, &module, &launch)
        }
        (Code::Module(module), None) => command::run(SyscallInstruction, &module, &launch),
        (Code::Module(_), Some(_)) => Err(LoadError::NoHandler),
        (Code::Component(code), None) => component::run(&code, &launch),
        (Code::Component(code), Some(service)) => component::serve(code, &launch, service),
    });
    report_exit(&launch, outcome).into()
}

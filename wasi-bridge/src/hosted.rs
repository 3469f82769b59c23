//! Runs a module on the hosted backend, whose kernel is linked into this process. Its system calls
//! are function calls.
//!
//! Only preview 1 is on offer. WALI and threads need a process of their own, and the functions of
//! components would make their system calls to the host, past the policy.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use libos_base::abi::Errno;
use libos_base::engine::Launch;
use libos_base::hosted::HostedProcess;
use libos_base::pal::{Outcome, StartError};
use wasmparser::Parser;

use crate::adapt::WALI;
use crate::command::{self, Ending, OWN_ERROR};
use crate::message::quoted;
use crate::preflight::{self, Interface};
use crate::{Kernel, LoadError, compiler, domain, source};

impl Kernel for Arc<dyn HostedProcess> {
    const IS_SANDBOXED: bool = false;

    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64 {
        // SAFETY: the caller's promise is passed on.
        match unsafe { HostedProcess::call(&**self, number, args.map(|word| word as u64)) } {
            Ok(value) => value as i64,
            Err(error) => -i64::from(error.raw()),
        }
    }

    fn exit_status(&self) -> Option<u8> {
        self.outcome().map(|outcome| match *outcome {
            Outcome::Exited(status) => status,
            Outcome::Signaled(signal) => 128 + signal.number() as u8,
            _ => OWN_ERROR,
        })
    }
}

/// Runs the program of `process` as a command. What goes wrong is said on standard error.
pub fn run(process: Arc<dyn HostedProcess>, launch: &Launch) -> Outcome {
    let ending = match process.read_program() {
        Ok(source) => run_source(&process, source, launch),
        Err(flaw) if flaw.error == Errno::NOEXEC => {
            Err(LoadError::NotHosted("is not WebAssembly".into()))
        }
        Err(flaw) if flaw.error == Errno::FBIG => Err(LoadError::TooLarge),
        Err(flaw) => return Outcome::NotStarted(StartError::Program(flaw)),
    };
    // An error after the process has been ended is only a consequence, and is not reported.
    match process.outcome() {
        Some(outcome) => outcome.clone(),
        None => process.exit(command::report_exit(launch, ending)),
    }
}

fn run_source(
    process: &Arc<dyn HostedProcess>,
    source: Vec<u8>,
    launch: &Launch,
) -> Result<Ending, LoadError> {
    let path = Path::new(OsStr::from_bytes(&launch.path));
    let binary = source::to_binary(&source, Some(path))?;
    if Parser::is_component(&binary) {
        return Err(LoadError::Component);
    }
    preflight::validate(&binary)?;
    check(&Interface::of(&binary), launch)?;
    let mut config = compiler::config_for(launch);
    config.shared_memory(false);
    let module = compiler::compile(config, &binary, None)?;
    drop(binary);
    drop(source);
    if domain::program::uses_domains(&module, launch) {
        return domain::program::run(process.clone(), &module, launch);
    }
    command::run(process.clone(), &module, launch)
}

fn check(interface: &Interface, launch: &Launch) -> Result<(), LoadError> {
    let from_wali = || interface.imports.iter().filter(|it| it.module == WALI).map(|it| it.name);
    if let Some(name) = from_wali().find(|&name| name == "SYS_fork").or_else(|| from_wali().next())
    {
        return Err(LoadError::NotHosted(format!("imports WALI's {}", quoted(name))));
    }
    if interface.starts_threads() {
        return Err(LoadError::NotHosted("starts threads".into()));
    }
    if interface.has_shared_memory {
        return Err(LoadError::SharedMemory);
    }
    interface.check(launch, |_, _| false)
}

//! The `Supervisor` trait, as OCALLs: reports to whoever started the sandbox, and commands from
//! there.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::enclave::{Call, Origin};
use libos_base::abi::signal::Signal;
use libos_base::abi::{Errno, Result};
use libos_base::engine::CodeQuery;
use libos_base::pal::{Command, Handle, Outcome, Report, Supervisor};

use super::{call, transfer};
use crate::sgx::Sgx;
use crate::sgx::entry::abort;
use crate::sgx::processor::COUNTS;

pub fn next_command() -> Command {
    match call(Call::NextCommand) {
        Ok(command @ (Command::Signal(signal) | Command::TerminalSignal(signal)))
            if Command::PASSED_ON.contains(&signal) =>
        {
            command
        }
        Ok(command @ Command::SignalAll(Signal::KILL)) => command,
        _ => abort(format_args!("the host has sent a command that it may not")),
    }
}

impl Supervisor for Sgx {
    fn report(&self, report: Report) {
        if matches!(report, Report::Ended(Outcome::Exited(_) | Outcome::Signaled(_))) {
            crate::sgx::space::write_back_all();
        }
        let counts = COUNTS.each_ref().map(|count| count.load(Relaxed));
        let _ = call::<()>(Call::Report { report, counts });
    }

    fn read_terminal(&self, length: usize) -> Result<Vec<u8>> {
        Ok(transfer::read_once(0, length, Origin::Keyboard)?.2)
    }

    /// Code from the host's cache would run unmeasured, so the engine compiles for itself.
    fn compiled_code(&self, _: &Handle, _: CodeQuery) -> Result<Handle> {
        Err(Errno::OPNOTSUPP)
    }
}

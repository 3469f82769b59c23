//! Reports to whoever started the sandbox, and orders from there.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use libos_core::abi::signal::Signal;
use libos_core::abi::{Errno, Result};
use libos_core::pal::{Handle, Order, Outcome, Report, Supervisor};

use super::{call, transfer};
use crate::enclave::{Call, Origin};
use crate::sgx::Sgx;
use crate::sgx::passage::abort;
use crate::sgx::processor::COUNTS;

pub fn next_order() -> Order {
    match call(Call::NextOrder) {
        Ok(order @ (Order::Signal(signal) | Order::TerminalSignal(signal)))
            if Order::PASSED_ON.contains(&signal) =>
        {
            order
        }
        Ok(order @ Order::SignalAll(Signal::KILL)) => order,
        _ => abort(format_args!("the host has sent an order that it may not")),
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
    fn compiled_code(&self, _: &Handle) -> Result<Handle> {
        Err(Errno::OPNOTSUPP)
    }
}

//! The processor's part of SGX: building an enclave, and going in and out of it.
//!
//! This is the only layer in which hardware and the simulator differ. Whatever they can share is
//! done before the two part ways, so that little is left that only hardware runs.

mod error;
mod features;
mod hardware;
mod memory;
mod simulator;
#[cfg(test)]
mod tests;
mod transition;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, TryLockError};

use sgx_isa::Sigstruct;

pub use self::error::Error;
#[cfg(feature = "edp")]
pub(crate) use self::hardware::EnclaveRun;
pub(crate) use self::hardware::open_device_with;
pub use self::memory::Base;
use self::memory::{Mapping, PAGE};
#[cfg(test)]
pub(crate) use self::simulator::hostile;
pub use self::simulator::{PLANTED_CPUID, SIMULATED_CPUSVN, simulated_report_is_valid};
use self::transition::Entry;
pub use self::transition::{INTERRUPT, Stop};
use crate::Blueprint;

/// Enough for the host's signal handlers, which hardware runs on the untrusted stack.
const UNTRUSTED_STACK: u64 = 256 << 10;

/// What runs an enclave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Machine {
    Hardware,
    Simulated,
}

impl Machine {
    /// Whether enclaves can run on this machine here.
    pub fn check(self) -> Result<(), Error> {
        match self {
            Self::Hardware => hardware::check(),
            Self::Simulated => simulator::check(),
        }
    }

    /// ECREATE, EADD, EEXTEND and EINIT.
    pub fn build(
        self,
        blueprint: &Blueprint,
        sigstruct: &Sigstruct,
        base: Base,
    ) -> Result<Enclave, Error> {
        self.check()?;
        memory::check_layout(blueprint, base)?;
        let capabilities = match self {
            Self::Hardware => hardware::capabilities(),
            Self::Simulated => simulator::capabilities(),
        };
        let mut secs = capabilities.secs(blueprint, sigstruct)?;
        let range = Mapping::for_enclave(blueprint.size, base)?;
        secs.baseaddr = if base == Base::Zero { 0 } else { range.start() };

        let processor = match self {
            Self::Hardware => Processor::Hardware(hardware::build(&secs, blueprint, sigstruct)?),
            Self::Simulated => {
                Processor::Simulated(Box::new(simulator::build(&secs, blueprint, sigstruct)?))
            }
        };
        let slots = (blueprint.runs.iter().filter(|run| memory::is_tcs(run.flags)))
            .flat_map(|run| (run.offset..run.offset + run.length).step_by(PAGE as usize))
            .map(|offset| {
                let stack = Mutex::new(Mapping::stack(UNTRUSTED_STACK)?);
                Ok(TcsSlot { tcs: secs.baseaddr + offset, stack })
            })
            .collect::<Result<_, Error>>()?;
        Ok(Enclave { base: secs.baseaddr, processor, slots, exits: 0.into(), _range: range })
    }
}

/// An enclave that is ready to be entered.
pub struct Enclave {
    base: u64,
    processor: Processor,
    /// In order of their addresses.
    slots: Vec<TcsSlot>,
    exits: AtomicU64,
    _range: Mapping,
}

enum Processor {
    Hardware(hardware::Enclave),
    Simulated(Box<simulator::Enclave>),
}

/// A TCS, and the untrusted stack from which it is entered.
///
/// Every exit returns to the `rsp` and `rbp` of the EENTER, even after an ERESUME. With a stack of
/// its own those never change, whichever function or thread resumes.
struct TcsSlot {
    tcs: u64,
    stack: Mutex<Mapping>,
}

impl Enclave {
    /// The address that the blueprint's offsets count from.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// The address of each TCS, in order.
    pub fn tcs_addresses(&self) -> impl Iterator<Item = u64> {
        self.slots.iter().map(|slot| slot.tcs)
    }

    /// EENTER, with `arguments` in `rdi`, `rsi`, `rdx`, `r8` and `r9`. Inside, `rax` is the CSSA,
    /// `rbx` the TCS and `rcx` the address to leave to.
    ///
    /// # Safety
    ///
    /// The enclave can write to all of this process. It must restore `rsp` and `rbp` before EEXIT.
    /// Once a thread has entered a simulated enclave, it must not change its alternate signal
    /// stack, block the signals of faults, or enter again in the child of a `fork`; and a signal
    /// handler that is installed from then on must not run on that thread.
    pub unsafe fn enter(&self, tcs: u64, arguments: [u64; 5]) -> Result<Stop, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.enter_with_r10(tcs, arguments, 0) }
    }

    /// As [`Self::enter`], with the sixth register that Fortanix's enclaves take.
    ///
    /// # Safety
    ///
    /// As for [`Self::enter`].
    pub(crate) unsafe fn enter_with_r10(
        &self,
        tcs: u64,
        [rdi, rsi, rdx, r8, r9]: [u64; 5],
        r10: u64,
    ) -> Result<Stop, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run(tcs, Entry::Enter([rdi, rsi, rdx, r8, r9, r10])) }
    }

    /// ERESUME. Hardware cannot tell its failure from an exception inside, and gives
    /// [`Stop::Faulted`] for both.
    ///
    /// # Safety
    ///
    /// As for [`Self::enter`].
    pub unsafe fn resume(&self, tcs: u64) -> Result<Stop, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run(tcs, Entry::Resume) }
    }

    /// EEXITs and asynchronous exits so far, but for those that the host's kernel resumes unseen.
    pub fn exits(&self) -> u64 {
        self.exits.load(Relaxed)
    }

    unsafe fn run(&self, tcs: u64, entry: Entry) -> Result<Stop, Error> {
        let index = (self.slots.binary_search_by_key(&tcs, |slot| slot.tcs))
            .map_err(|_| entry.refused("there is no TCS at that address"))?;
        let stack = match self.slots[index].stack.try_lock() {
            Ok(stack) => stack,
            Err(TryLockError::Poisoned(stack)) => stack.into_inner(),
            Err(TryLockError::WouldBlock) => return Err(entry.refused("the TCS is busy")),
        };
        // SAFETY: the caller vouches for the enclave, and the lock makes the TCS and stack ours.
        let stop = unsafe {
            match &self.processor {
                Processor::Hardware(enclave) => enclave.run(tcs, stack.end(), entry),
                Processor::Simulated(enclave) => {
                    enclave.run(index, stack.end(), entry, &self.exits)
                }
            }
        }?;
        self.exits.fetch_add(1, Relaxed);
        Ok(stop)
    }
}

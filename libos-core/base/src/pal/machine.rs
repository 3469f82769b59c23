//! What guests run on: clocks, randomness, and the amount of memory and of processors.

use alloc::vec::Vec;
use core::time::Duration;

use super::{Attestation, Memory, Migration, Processor, Threads};

/// The half of the PAL that runs guests.
pub trait Machine: Memory + Threads + Processor + Sync {
    fn now(&self, clock: HostClock) -> Duration;

    fn random(&self, into: &mut [u8]);

    fn resources(&self) -> Resources;

    /// How many bytes of the kernel's heap are in use.
    fn heap_in_use(&self) -> u64;

    /// The numbers of the processors that the sandbox may run on.
    fn processors(&self) -> Vec<u32>;

    /// `None` unless the sandbox is protected from its host.
    fn attestation(&self) -> Option<&dyn Attestation> {
        None
    }

    /// `None` unless a sandbox can be checkpointed, restored and split.
    fn migration(&self) -> Option<&dyn Migration> {
        None
    }
}

/// Checkpoints name these by their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum HostClock {
    Real,
    /// `Real`, cheaper, and good to a few milliseconds.
    RealCoarse,
    /// `Real`, without leap seconds.
    Atomic,
    Monotonic,
    MonotonicCoarse,
    /// `Monotonic`, at the hardware's own rate.
    MonotonicRaw,
    /// `Monotonic`, and the time for which the machine was suspended.
    Boot,
    /// The processor time of the calling thread.
    Thread,
}

/// What the host had for the sandbox when it started.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Resources {
    pub memory: u64,
    pub free_memory: u64,
    /// How many handles may be open at once.
    pub handles: u64,
}

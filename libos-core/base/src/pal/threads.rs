//! Host threads, and parking, which is the only way in which the kernel sleeps.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

use super::{Handle, RawHandle};
use crate::abi::Result;
use crate::abi::poll::Events;

/// The address space that a thread starts in. A space ends with its last thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// The caller's.
    Same,
    /// A copy of the caller's.
    Copy,
    /// A new one, with no guest memory.
    Empty,
}

/// A handle to wait for, laid out as `struct pollfd`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Polled {
    pub handle: RawHandle,
    pub wanted: Events,
    pub ready: Events,
}

/// One report from a set of handles.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ready {
    pub token: u64,
    pub events: Events,
}

/// What has been used of the machine.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Usage {
    pub user: Duration,
    pub system: Duration,
    /// In KiB.
    pub peak_memory: u64,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub voluntary_switches: u64,
    pub forced_switches: u64,
}

impl core::ops::Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            user: self.user.saturating_add(other.user),
            system: self.system.saturating_add(other.system),
            peak_memory: self.peak_memory.max(other.peak_memory),
            minor_faults: self.minor_faults.saturating_add(other.minor_faults),
            major_faults: self.major_faults.saturating_add(other.major_faults),
            voluntary_switches: self.voluntary_switches.saturating_add(other.voluntary_switches),
            forced_switches: self.forced_switches.saturating_add(other.forced_switches),
        }
    }
}

/// A thread of the host's, or of the PAL's own scheduler.
///
/// It holds one wake-up token, so a `wake` that comes before the `park` is not lost. A park may
/// also end for no reason. A `timeout` of zero only looks, and leaves the token alone.
pub trait HostThread: Send + Sync {
    /// Runs `body` on a fresh stack, with the caller's floating-point environment.
    ///
    /// A running thread may start itself again, in another space, if it then only returns.
    fn start(self: Arc<Self>, space: Space, body: Box<dyn FnOnce() + Send>) -> Result;

    /// Sleeps until a wake-up, the timeout, or an event on one of `handles`. For the thread itself.
    fn park(&self, handles: &mut [Polled], timeout: Option<Duration>);

    /// As `park`, for a set of handles. Returns how many reports it stored.
    fn park_on_set(&self, set: &Handle, ready: &mut [Ready], timeout: Option<Duration>) -> usize;

    fn wake(&self);

    /// Wakes the thread, and brings it out of guest code or a slow host call too. A thread that
    /// interrupts itself is not disturbed.
    fn interrupt(&self);

    /// The processor time of every thread that has run in this thread's address space.
    fn space_time(&self) -> Duration;

    /// How many bytes of that address space are in memory, the kernel's among them; 0 if unknown.
    fn space_resident(&self) -> u64;
}

pub trait Threads {
    /// A thread that has not started yet.
    fn new_thread(&self) -> Arc<dyn HostThread>;

    /// Sleeps while `word` holds `expected`, until a `lock_wake`. For the kernel's lock alone.
    fn lock_wait(&self, word: &AtomicU32, expected: u32);

    /// Wakes one sleeper on `word`.
    fn lock_wake(&self, word: &AtomicU32);

    /// Counts a lock that the caller has found held, where the backend keeps such a count.
    fn note_contention(&self) {}

    fn yield_now(&self);

    /// What the calling thread has used; or, with `whole_space`, its address space.
    fn usage(&self, whole_space: bool) -> Usage;
}

//! The memory that a sandbox's host processes share with each other and with their enclaves.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use clathra_protocol::enclave::{Doorbell, ENCLAVE_SLOTS, UntrustedMemory};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec, clock_gettime};

#[repr(C)]
pub struct Shared {
    pub untrusted_memory: UntrustedMemory,
    /// How often each slot's enclave has been left.
    pub exits: [AtomicU64; ENCLAVE_SLOTS],
}

const NANOS: u64 = 1_000_000_000;

impl Shared {
    /// Children that are forked later share it.
    pub fn map() -> io::Result<&'static Self> {
        let (rights, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::NORESERVE);
        // SAFETY: the mapping is new and never removed, and zeros are a valid `Shared`.
        let shared: &Self =
            unsafe { &*mmap_anonymous(ptr::null_mut(), size_of::<Self>(), rights, flags)?.cast() };
        shared.set_clocks();
        Ok(shared)
    }

    /// Returns the monotonic time.
    pub fn set_clocks(&self) -> u64 {
        let [real, monotonic] = [ClockId::Realtime, ClockId::Monotonic].map(|clock| {
            let Timespec { tv_sec, tv_nsec } = clock_gettime(clock);
            tv_sec as u64 * NANOS + tv_nsec as u64
        });
        self.untrusted_memory.clocks.real.store(real, Relaxed);
        self.untrusted_memory.clocks.monotonic.store(monotonic, Relaxed);
        monotonic
    }

    /// Sleeps until `doorbell` is rung, a signal comes, or it is the monotonic time `until`.
    pub fn sleep_at(&self, doorbell: &Doorbell, until: u64) {
        let timeout = (until != u64::MAX).then(|| {
            let left = until.saturating_sub(self.set_clocks());
            Timespec { tv_sec: (left / NANOS) as i64, tv_nsec: (left % NANOS) as i64 }
        });
        // However it ends, the sleeper looks for itself.
        let _ = futex::wait(&doorbell.rung, futex::Flags::empty(), 0, timeout.as_ref());
        self.set_clocks();
    }
}

/// Wakes one sleeper.
pub fn wake(doorbell: &Doorbell) {
    // On mapped memory it cannot fail.
    let _ = futex::wake(&doorbell.rung, futex::Flags::empty(), 1);
}

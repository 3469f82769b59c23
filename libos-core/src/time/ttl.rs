//! The time to live (TTL) of what the host has said of files that seldom change.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::pal::{HostClock, machine};

/// In nanoseconds. Like an NFS client's attribute cache, but too short for a person to notice.
const LIFETIME: u64 = 10_000_000;

/// The time at which something is to be checked again. By default that has passed.
#[derive(Default)]
pub struct Ttl(AtomicU64);

impl Ttl {
    /// For something that has just been checked.
    pub fn now() -> Self {
        Self((clock() + LIFETIME).into())
    }

    pub fn renew(&self) {
        self.0.store(clock() + LIFETIME, Relaxed);
    }

    pub fn is_fresh(&self) -> bool {
        clock() < self.0.load(Relaxed)
    }
}

fn clock() -> u64 {
    machine().now(HostClock::MonotonicCoarse).as_nanos() as u64
}

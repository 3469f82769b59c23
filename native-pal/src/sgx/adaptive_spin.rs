//! How long an idle worker spins before it leaves the enclave to sleep.
//!
//! Watching saves an exit if the work comes soon. But where processors are few, it may keep from one
//! the very thread that it waits for. So a worker watches for as long as its recent luck warrants. It
//! has no clock, and counts looks, each some tens of nanoseconds.

use core::hint;

const LEAST: u32 = 100;
const MOST: u32 = 20_000;

/// Two enclaves that have both stopped spinning would each go on finding the other asleep. So after
/// every so many failures, a worker watches for longer than a wake-up takes.
const FAILURES_PER_PROBE: u32 = 64;
const PROBE: u32 = 4_000;

pub struct AdaptiveSpin {
    looks: u32,
    failures: u32,
}

impl Default for AdaptiveSpin {
    fn default() -> Self {
        Self { looks: PROBE, failures: 0 }
    }
}

impl AdaptiveSpin {
    /// Returns whether `has_work` came true in time, and before `is_in_the_way` did.
    pub fn watch(&mut self, has_work: impl Fn() -> bool, is_in_the_way: impl Fn() -> bool) -> bool {
        let is_probe = self.failures == FAILURES_PER_PROBE;
        let most = if is_probe { self.looks.max(PROBE) } else { self.looks };
        let mut looks = 0;
        while looks < most && !has_work() {
            if is_in_the_way() {
                return false;
            }
            hint::spin_loop();
            looks += 1;
        }
        let found = looks < most;
        self.failures = if found || is_probe { 0 } else { self.failures + 1 };
        self.looks = if found { most + most / 8 } else { self.looks / 2 }.clamp(LEAST, MOST);
        found
    }
}

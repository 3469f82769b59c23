//! Adaptive spinning: how long an idle worker polls for work before it exits the enclave to sleep.
//!
//! Spinning saves an `EEXIT` if work comes soon. But where processors are few, it may starve the
//! thread that it waits for. So the limit grows after a success, and halves after a failure. A
//! worker has no clock, and counts spins, each some tens of nanoseconds.

use core::hint;

const LEAST: u32 = 100;
const MOST: u32 = 20_000;

/// Two enclaves that have both stopped spinning would each go on finding the other asleep. So after
/// every so many failures, a worker spins for longer than a wake-up takes.
const FAILURES_PER_PROBE: u32 = 64;
const PROBE: u32 = 4_000;

pub struct AdaptiveSpin {
    spins: u32,
    failures: u32,
}

impl Default for AdaptiveSpin {
    fn default() -> Self {
        Self { spins: PROBE, failures: 0 }
    }
}

impl AdaptiveSpin {
    /// Returns whether `has_work` came true in time, and before `should_yield` did.
    pub fn spin(&mut self, has_work: impl Fn() -> bool, should_yield: impl Fn() -> bool) -> bool {
        let is_probe = self.failures == FAILURES_PER_PROBE;
        let most = if is_probe { self.spins.max(PROBE) } else { self.spins };
        let mut spins = 0;
        while spins < most && !has_work() {
            if should_yield() {
                return false;
            }
            hint::spin_loop();
            spins += 1;
        }
        let found = spins < most;
        self.failures = if found || is_probe { 0 } else { self.failures + 1 };
        self.spins = if found { most + most / 8 } else { self.spins / 2 }.clamp(LEAST, MOST);
        found
    }
}

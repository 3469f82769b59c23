//! Adaptive spinning: a thread polls briefly for a wake-up before it sleeps on a futex.
//!
//! Two threads that answer each other from two processors spend most of their time in the host,
//! which lets each processor idle and then has to wake it. Spinning pays only for such threads, so
//! one whose spin fails backs off exponentially.

use core::arch::x86_64::_rdtsc;
use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// Long enough for a partner that did sleep to wake and answer: 40 µs at 2.5 GHz.
const CYCLES: u64 = 100_000;
/// The most waits that skip spinning between two tries.
const MAX_BACKOFF: u32 = 1023;

/// One thread's backoff state. Only that thread uses it.
#[derive(Default)]
pub struct Spin {
    /// How many waits were to skip spinning after the last try, and how many still are.
    backoff: AtomicU32,
    left: AtomicU32,
}

impl Spin {
    /// Returns when `is_over`, or when it is time to sleep.
    pub fn until(&self, is_over: impl Fn() -> bool) {
        if let Some(left) = self.left.load(Relaxed).checked_sub(1) {
            return self.left.store(left, Relaxed);
        }
        let start = cycles();
        while !is_over() && cycles().wrapping_sub(start) < CYCLES {
            spin_loop();
        }
        let backoff = self.backoff.load(Relaxed);
        let (backoff, left) = match is_over() {
            true => (backoff / 2, 0),
            false => ((backoff * 4 + 3).min(MAX_BACKOFF), backoff),
        };
        self.backoff.store(backoff, Relaxed);
        self.left.store(left, Relaxed);
    }
}

fn cycles() -> u64 {
    // SAFETY: the counter is only read.
    unsafe { _rdtsc() }
}

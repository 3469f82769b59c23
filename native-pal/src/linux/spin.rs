//! Watching for a wake-up briefly before sleeping for it.
//!
//! Two threads that answer each other from two processors spend most of their time in the host,
//! which lets each processor idle and then has to rouse it. Watching pays only for such threads, so
//! one that watches in vain does so ever more rarely.

use core::arch::x86_64::_rdtsc;
use core::hint::spin_loop;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

/// Long enough for a partner that did sleep to wake and answer: 40 µs at 2.5 GHz.
const CYCLES: u64 = 100_000;
/// The most waits that pass between two tries.
const RAREST: u32 = 1023;

/// What one thread's earlier waits say of its next. Only that thread uses it.
#[derive(Default)]
pub struct Spin {
    /// How many waits were to pass after the last try, and how many still are.
    gap: AtomicU32,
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
        let gap = self.gap.load(Relaxed);
        let (gap, left) = match is_over() {
            true => (gap / 2, 0),
            false => ((gap * 4 + 3).min(RAREST), gap),
        };
        self.gap.store(gap, Relaxed);
        self.left.store(left, Relaxed);
    }
}

fn cycles() -> u64 {
    // SAFETY: the counter is only read.
    unsafe { _rdtsc() }
}

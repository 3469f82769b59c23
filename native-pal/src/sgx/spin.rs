//! Spinlocks, for the scheduler and the heap, which cannot sleep.

use alloc::boxed::Box;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::{hint, ptr};

/// A fiber never waits while it holds one, so its holder is always running.
pub type Spin<T> = lock_api::Mutex<RawSpin, T>;

pub struct RawSpin(AtomicBool);

// SAFETY: only the thread that sets the flag proceeds, and `Acquire` and `Release` order its
// accesses with those of the last holder.
unsafe impl lock_api::RawMutex for RawSpin {
    const INIT: Self = Self(AtomicBool::new(false));
    type GuardMarker = lock_api::GuardNoSend;

    fn lock(&self) {
        while !self.try_lock() {
            while self.0.load(Relaxed) {
                hint::spin_loop();
            }
        }
    }

    fn try_lock(&self) -> bool {
        !self.0.swap(true, Acquire)
    }

    unsafe fn unlock(&self) {
        self.0.store(false, Release);
    }
}

/// A value that is set at the start, and never dropped.
pub struct Once<T: Sync>(AtomicPtr<T>);

impl<T: Sync> Once<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn set(&self, value: T) {
        self.0.store(Box::leak(Box::new(value)), Release);
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: the pointer is null, or to a value that `set` has leaked.
        unsafe { self.0.load(Acquire).as_ref() }
    }
}

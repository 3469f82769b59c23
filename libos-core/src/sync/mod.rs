//! The kernel's mutex, and its [`RwLock`].
//!
//! Each lives wherever its owner does, which may be memory that several address spaces share, and
//! sleeps only through the PAL. This module uses `unsafe` because a lock's promise of exclusion
//! cannot be checked by the compiler.
#![allow(unsafe_code)]

mod rwlock;

use core::ops::Deref;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

pub use self::rwlock::RwLock;
use crate::pal::machine;

/// A lock that is not interruptible, so nothing that waits for a guest may be done under it.
pub type Mutex<T> = lock_api::Mutex<RawMutex, T>;
pub type MutexGuard<'a, T> = lock_api::MutexGuard<'a, RawMutex, T>;

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Most critical sections are shorter than a trip to sleep and back.
const SPINS: u32 = 100;

pub struct RawMutex(AtomicU32);

impl RawMutex {
    #[cold]
    fn lock_contended(&self) {
        machine().note_contention();
        for _ in 0..SPINS {
            core::hint::spin_loop();
            if self.0.load(Relaxed) == FREE && lock_api::RawMutex::try_lock(self) {
                return;
            }
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            machine().lock_wait(&self.0, CONTENDED);
        }
    }
}

// SAFETY: only the thread that changes the word from `FREE` proceeds, and `Acquire` and `Release`
// order its accesses with those of the last holder.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: Self = Self(AtomicU32::new(FREE));
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            machine().lock_wake(&self.0);
        }
    }
}

/// A value with a cache line to itself, so that threads which use its neighbours do not contend.
#[derive(Default)]
#[repr(align(64))]
pub struct CachePadded<T>(T);

impl<T> Deref for CachePadded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

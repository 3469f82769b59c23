//! The kernel's reader-writer lock, like Linux's `rw_semaphore`. A writer that waits keeps new
//! readers out.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lock_api::RawMutex as _;

use super::{RawMutex, SPINS};
use crate::pal::machine;

/// As a [`Mutex`](super::Mutex), for what is mostly read. A thread must not take it twice.
pub type RwLock<T> = lock_api::RwLock<RawRwLock, T>;

/// In `state`, beside the number of readers: the holder of `gate` is a writer.
const WRITER: u32 = 1 << 31;

pub struct RawRwLock {
    state: AtomicU32,
    /// A writer holds it throughout. Other writers, and readers that find one, sleep on it.
    gate: RawMutex,
}

impl RawRwLock {
    #[cold]
    fn wait_for_readers(&self) {
        machine().note_contention();
        for spins in 0.. {
            match self.state.load(Acquire) {
                WRITER => return,
                _ if spins < SPINS => core::hint::spin_loop(),
                state => machine().lock_wait(&self.state, state),
            }
        }
    }

    #[cold]
    fn wait_for_writer(&self) {
        self.gate.lock();
        self.state.fetch_add(1, Acquire);
        // SAFETY: it has just been locked.
        unsafe { self.gate.unlock() };
    }
}

// SAFETY: `WRITER` is set only under `gate`, and its setter proceeds only when no reader is left.
// A reader is counted only while `WRITER` is clear.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: Self = Self { state: AtomicU32::new(0), gate: RawMutex::INIT };
    type GuardMarker = lock_api::GuardSend;

    #[inline]
    fn lock_shared(&self) {
        if !self.try_lock_shared() {
            self.wait_for_writer();
        }
    }

    #[inline]
    fn try_lock_shared(&self) -> bool {
        let counted = |state| (state & WRITER == 0).then_some(state + 1);
        self.state.try_update(Acquire, Relaxed, counted).is_ok()
    }

    #[inline]
    unsafe fn unlock_shared(&self) {
        if self.state.fetch_sub(1, Release) == WRITER | 1 {
            machine().lock_wake(&self.state);
        }
    }

    #[inline]
    fn lock_exclusive(&self) {
        self.gate.lock();
        if self.state.fetch_add(WRITER, Acquire) != 0 {
            self.wait_for_readers();
        }
    }

    fn try_lock_exclusive(&self) -> bool {
        if !self.gate.try_lock() {
            return false;
        }
        let is_free = self.state.compare_exchange(0, WRITER, Acquire, Relaxed).is_ok();
        if !is_free {
            // SAFETY: it has just been locked.
            unsafe { self.gate.unlock() };
        }
        is_free
    }

    #[inline]
    unsafe fn unlock_exclusive(&self) {
        self.state.store(0, Release);
        // SAFETY: the caller is the writer, which holds it.
        unsafe { self.gate.unlock() };
    }
}

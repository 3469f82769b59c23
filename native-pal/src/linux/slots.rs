//! Per-thread slots: each host thread's IDs, state and counters, which can be read with no lock.
//!
//! When the host kills a picoprocess, any lock may be held for ever. The zygote checks here whether
//! its threads were all quiescent, and so held none. Slots are reused and never freed, so their
//! counts add up to the sandbox's.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU64, AtomicUsize};

use clathra_protocol::monitor::Statistics;
use libos_core::sync::Mutex;

use super::heap_cache::HeapCache;

/// A count that only one thread adds to.
#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub fn bump(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Relaxed);
    }
}

/// A cache line to itself, since its thread writes to it on every call.
#[derive(Default)]
#[repr(align(64))]
pub struct Slot {
    /// The host's thread ID, which `CLONE_PARENT_SETTID` stores here.
    pub tid: AtomicI32,
    /// The ID of its thread group's leader, or 0 if it is the leader.
    pub leader: AtomicI32,
    /// The address of the [`Thread`](super::thread::Thread) that runs on it, or 0.
    pub thread: AtomicUsize,
    /// Whether it is in guest code or in a wait, and so holds no lock.
    pub quiescent: AtomicBool,
    pub syscalls: Counter,
    pub traps: Counter,
    pub host_calls: Counter,
    pub contended_locks: Counter,
    pub heap_cache: HeapCache,
    next: Option<&'static Slot>,
}

impl Slot {
    /// The host's ID for the thread's picoprocess; 0 if the slot is free.
    pub fn pid(&self) -> i32 {
        match self.leader.load(Relaxed) {
            0 => self.tid.load(Relaxed),
            pid => pid,
        }
    }

    #[inline]
    pub fn while_quiescent<T>(&self, body: impl FnOnce() -> T) -> T {
        self.quiescent.store(true, Release);
        let outcome = body();
        self.quiescent.store(false, Release);
        outcome
    }
}

#[derive(Default)]
pub struct Slots {
    newest: AtomicPtr<Slot>,
    free: Mutex<Vec<&'static Slot>>,
}

impl Slots {
    pub fn all(&self) -> impl Iterator<Item = &'static Slot> {
        // SAFETY: the pointer is null, or is that of a slot that `take` has leaked.
        core::iter::successors(unsafe { self.newest.load(Acquire).as_ref() }, |slot| slot.next)
    }

    pub fn take(&self) -> &'static Slot {
        let mut free = self.free.lock();
        free.pop().unwrap_or_else(|| {
            let slot = Box::leak(Box::new(Slot { next: self.all().next(), ..Slot::default() }));
            self.newest.store(ptr::from_mut(slot), Release);
            slot
        })
    }

    pub fn give_back(&self, slot: &'static Slot) {
        let mut free = self.free.lock();
        free.push(slot);
        slot.thread.store(0, Relaxed);
        slot.quiescent.store(false, Relaxed);
        slot.tid.store(0, Relaxed);
        slot.leader.store(0, Relaxed);
    }

    pub fn statistics(&self) -> Statistics {
        let total = |counter: fn(&Slot) -> &Counter| {
            self.all().map(|slot| counter(slot).0.load(Relaxed)).sum()
        };
        Statistics {
            syscalls: total(|slot| &slot.syscalls),
            traps: total(|slot| &slot.traps),
            host_calls: total(|slot| &slot.host_calls),
            contended_locks: Some(total(|slot| &slot.contended_locks)),
            enclave_exits: None,
        }
    }
}

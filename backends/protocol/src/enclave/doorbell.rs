//! How the threads of a sandbox's enclaves and hosts wait for each other. All of it is in the
//! untrusted memory, so all that can go wrong with it is that somebody waits too long.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32, fence};

/// By how many the sandbox's threads that are awake, or being woken, outnumber its processors.
#[repr(C, align(64))]
pub struct Crowd(AtomicI32);

impl Crowd {
    pub fn grow(&self, threads: i32) {
        self.0.fetch_add(threads, Relaxed);
    }

    pub fn excess(&self) -> i32 {
        self.0.load(Relaxed)
    }
}

/// Spares whoever has made work the cost of a wake-up, unless nobody is looking for work.
#[repr(C, align(64))]
pub struct Doorbell {
    watchers: AtomicU32,
    sleepers: AtomicU32,
    /// The futex to sleep on, while it is 0. It is 1 while a wake-up is on its way.
    pub rung: AtomicU32,
}

impl Doorbell {
    /// Comes after work has been made. Returns whether a sleeper must now be woken.
    #[must_use]
    pub fn ring(&self, crowd: &Crowd) -> bool {
        fence(SeqCst);
        let rings = !self.is_watched() && self.has_sleepers() && self.rung.swap(1, SeqCst) == 0;
        if rings {
            crowd.grow(1);
        }
        rings
    }

    pub fn is_watched(&self) -> bool {
        self.watchers.load(SeqCst) != 0
    }

    pub fn has_sleepers(&self) -> bool {
        self.sleepers.load(SeqCst) != 0
    }

    /// Promises to notice work without being woken. One last look must follow the promise's end.
    pub fn watch(&self) -> Watching<'_> {
        self.watchers.fetch_add(1, SeqCst);
        Watching(self)
    }

    /// Calls `sleep`, which waits on [`rung`](Self::rung), unless there is work.
    pub fn sleep(&self, crowd: &Crowd, has_work: impl FnOnce() -> bool, sleep: impl FnOnce()) {
        crowd.grow(-1 - self.silence());
        self.sleepers.fetch_add(1, SeqCst);
        if !has_work() {
            sleep();
        }
        self.sleepers.fetch_sub(1, SeqCst);
        crowd.grow(1 - self.silence());
    }

    /// Returns how many wake-ups were on their way.
    fn silence(&self) -> i32 {
        (self.rung.swap(0, SeqCst) != 0).into()
    }
}

pub struct Watching<'a>(&'a Doorbell);

impl Drop for Watching<'_> {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, SeqCst);
    }
}

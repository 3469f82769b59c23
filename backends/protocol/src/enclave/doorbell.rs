//! Doorbells: spin-then-sleep wake-ups between the threads of a sandbox's enclaves and hosts, over
//! a futex. All of the state is in untrusted memory, so corrupting it can only make a thread wait
//! too long.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicI32, AtomicU32, fence};

/// CPU oversubscription: the sandbox's threads that are awake or being woken, less its processors.
#[repr(C, align(64))]
pub struct CpuLoad(AtomicI32);

impl CpuLoad {
    pub fn add(&self, threads: i32) {
        self.0.fetch_add(threads, Relaxed);
    }

    pub fn excess(&self) -> i32 {
        self.0.load(Relaxed)
    }
}

/// Lets a producer skip the futex wake while a consumer is spinning.
#[repr(C, align(64))]
pub struct Doorbell {
    spinners: AtomicU32,
    sleepers: AtomicU32,
    /// The futex to sleep on, while it is 0. It is 1 while a wake-up is on its way.
    pub rung: AtomicU32,
}

impl Doorbell {
    /// Called after work has been queued. Returns whether a sleeper must now be woken.
    #[must_use]
    pub fn ring(&self, cpu_load: &CpuLoad) -> bool {
        fence(SeqCst);
        let rings = !self.has_spinners() && self.has_sleepers() && self.rung.swap(1, SeqCst) == 0;
        if rings {
            cpu_load.add(1);
        }
        rings
    }

    pub fn has_spinners(&self) -> bool {
        self.spinners.load(SeqCst) != 0
    }

    pub fn has_sleepers(&self) -> bool {
        self.sleepers.load(SeqCst) != 0
    }

    /// Registers the caller as polling for work. It must check once more after dropping the guard.
    pub fn start_spinning(&self) -> Spinning<'_> {
        self.spinners.fetch_add(1, SeqCst);
        Spinning(self)
    }

    /// Calls `sleep`, which waits on [`rung`](Self::rung), unless there is work.
    pub fn sleep(&self, cpu_load: &CpuLoad, has_work: impl FnOnce() -> bool, sleep: impl FnOnce()) {
        cpu_load.add(-1 - self.reset());
        self.sleepers.fetch_add(1, SeqCst);
        if !has_work() {
            sleep();
        }
        self.sleepers.fetch_sub(1, SeqCst);
        cpu_load.add(1 - self.reset());
    }

    /// Clears `rung`, and returns how many wake-ups were in flight.
    fn reset(&self) -> i32 {
        (self.rung.swap(0, SeqCst) != 0).into()
    }
}

pub struct Spinning<'a>(&'a Doorbell);

impl Drop for Spinning<'_> {
    fn drop(&mut self) {
        self.0.spinners.fetch_sub(1, SeqCst);
    }
}

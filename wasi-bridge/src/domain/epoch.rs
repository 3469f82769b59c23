//! Epoch interruption: the thread that advances Wasmtime's epoch, so that a domain which only
//! computes stops for a check of its deadline.
//!
//! A call neither reads a clock nor wakes this thread. A store's epoch deadline is only ever set
//! under a watch, and each watch is followed by one more tick. So a store that is called after the
//! ticker has idled finds its deadline passed, and starts a watch; and one that is called sooner
//! meets a tick.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use wasmtime::Engine;

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(10);

pub struct EpochTicker(Arc<Shared>);

struct Shared {
    engine: Engine,
    period: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    thread: Option<JoinHandle<()>>,
    watches: usize,
    owes_a_tick: bool,
    is_closed: bool,
}

impl EpochTicker {
    /// One that is fine enough for `deadline`.
    pub fn new(engine: Engine, deadline: Duration) -> Self {
        let period = (deadline / 20).clamp(SHORTEST, LONGEST);
        Self(Arc::new(Shared { engine, period, state: Mutex::default(), changed: Condvar::new() }))
    }

    /// Keeps the epoch going until the matching [`unwatch`](Self::unwatch).
    pub fn watch(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        if state.thread.is_none() {
            let shared = self.0.clone();
            let builder = thread::Builder::new().name("clathra-ticker".into());
            state.thread = Some(without_signals(|| builder.spawn(move || shared.tick()))?);
        }
        state.watches += 1;
        self.0.changed.notify_one();
        Ok(())
    }

    pub fn unwatch(&self) {
        let mut state = self.0.lock();
        (state.watches, state.owes_a_tick) = (state.watches - 1, true);
    }

    /// Runs `fork`, which gives 0 in the child. The child has no other thread, and so no watch.
    pub fn across_fork(&self, fork: impl FnOnce() -> i32) -> i32 {
        let mut state = self.0.lock();
        let child = fork();
        if child == 0 {
            mem::forget(mem::take(&mut *state));
            self.0.engine.increment_epoch();
        }
        child
    }
}

impl Drop for EpochTicker {
    fn drop(&mut self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let thread = state.thread.take();
        drop(state);
        self.0.changed.notify_one();
        // A panic of its own has been reported already.
        let _ = thread.map(JoinHandle::join);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tick(&self) {
        let rests =
            |state: &mut State| !(state.is_closed || state.owes_a_tick || state.watches > 0);
        loop {
            let woken = self.changed.wait_while(self.lock(), rests);
            let mut state = woken.unwrap_or_else(PoisonError::into_inner);
            if state.is_closed {
                return;
            }
            state.owes_a_tick = false;
            drop(state);
            thread::sleep(self.period);
            self.engine.increment_epoch();
        }
    }
}

/// The thread that `spawn` starts must not take a signal that is meant for a guest's handler.
#[cfg(feature = "engine")]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: all zeros is a valid set, and the calls touch only these two.
    unsafe {
        let [mut all, mut old]: [libc::sigset_t; 2] = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut old);
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        spawned
    }
}

/// Without the engine, no guest has a handler.
#[cfg(not(feature = "engine"))]
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    spawn()
}

//! Keeps an OCALL worker off the processor of the worker that it serves.
//!
//! There the two can only take turns, and each turn costs an exit. The host's scheduler sees no
//! reason to part them, since only one of them is ever ready to run.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

/// After waking a worker on its own processor so many times running, an OCALL worker moves.
const MOST_TURNS: u32 = 16;

thread_local! {
    static TURNS: Cell<u32> = const { Cell::new(0) };
}

/// The processor on which a worker of this process last went to sleep.
static SLEPT_ON: AtomicUsize = AtomicUsize::new(usize::MAX);

/// For a worker.
pub fn before_sleeping() {
    SLEPT_ON.store(sched_getcpu(), Relaxed);
}

/// For an OCALL worker.
pub fn after_waking_a_worker() {
    let here = sched_getcpu();
    TURNS.set(if here == SLEPT_ON.load(Relaxed) { TURNS.get() + 1 } else { 0 });
    if TURNS.get() == MOST_TURNS
        && let Ok(allowed) = sched_getaffinity(None)
    {
        TURNS.set(0);
        let mut elsewhere = allowed;
        elsewhere.unset(here);
        // With nowhere else to go it is refused, and the OCALL worker stays.
        let _ =
            sched_setaffinity(None, &elsewhere).and_then(|()| sched_setaffinity(None, &allowed));
    }
}

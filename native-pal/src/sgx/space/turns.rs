//! A global lock with a time slice, the *turn*, which an address space must hold to run guest code
//! if it can write to a shared mapping, or read what others can write.
//!
//! A turn starts by taking in what has been stored in earlier ones. So each such process finds all
//! that the others have written, and its atomic instructions are atomic, as on a machine with one
//! processor.

use alloc::collections::VecDeque;
use alloc::sync::Arc;
use core::ptr;
use core::time::Duration;

use super::Space;
use crate::sgx::fiber::Fiber;
use crate::sgx::spin::Spin;
use crate::sgx::{clock, scheduler};

/// For how many nanoseconds a space keeps its turn across system calls that do not wait.
const QUANTUM: u64 = 4_000_000;

/// Spaces are known by their addresses.
struct Turns {
    holder: usize,
    /// How many [`Turn`]s the holder's threads have.
    running: u32,
    /// From when another space may take over, once none is running.
    until: u64,
    /// The first sleeps till `until`, or if that has passed, till none is running. So it is woken
    /// whenever `until` moves.
    waiting: VecDeque<(usize, Arc<Fiber>)>,
}

static TURNS: Spin<Turns> =
    Spin::new(Turns { holder: 0, running: 0, until: 0, waiting: VecDeque::new() });

/// While it exists, no other space that takes turns runs.
pub struct Turn(());

impl Turn {
    /// For a space, or whatever else has an address of its own.
    pub fn take<T>(space: &T) -> Self {
        let space = ptr::from_ref(space).addr();
        let is_me = |(_, fiber): &(usize, Arc<Fiber>)| ptr::eq(&**fiber, Fiber::current());
        loop {
            let (mut turns, now) = (TURNS.lock(), clock::monotonic());
            let is_next = turns.waiting.front().is_none_or(|first| first.0 == space);
            let is_over = now >= turns.until;
            if is_next && is_over && turns.running == 0 {
                (turns.holder, turns.until) = (space, now + QUANTUM);
            }
            if turns.holder == space && (is_next || !is_over) {
                turns.running += 1;
                if let Some(place) = turns.waiting.iter().position(is_me) {
                    turns.waiting.remove(place);
                    wake_next(turns);
                }
                return Self(());
            }
            if !turns.waiting.iter().any(is_me) {
                turns.waiting.push_back((space, Fiber::this()));
            }
            let deadline = if is_over { u64::MAX } else { turns.until };
            drop(turns);
            scheduler::block_until(deadline);
        }
    }

    /// Lets the space keep the turn for as long again as it has spent on taking over, since
    /// `start`.
    pub fn extend_quantum(&self, start: u64) {
        let now = clock::after(Duration::ZERO);
        let mut turns = TURNS.lock();
        turns.until = now + QUANTUM.max(now - start);
        wake_next(turns);
    }

    /// Gives up what is left of a space's quantum, as one of its threads is about to wait.
    pub fn yield_quantum(space: &Space) {
        let mut turns = TURNS.lock();
        if turns.holder == ptr::from_ref(space).addr() {
            turns.until = 0;
            wake_next(turns);
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = TURNS.lock();
        turns.running -= 1;
        if turns.running == 0 && clock::monotonic() >= turns.until {
            wake_next(turns);
        }
    }
}

/// Sleeps until `condition` holds, and returns false if it has not after `timeout`.
pub fn wait_for(timeout: Duration, condition: impl Fn() -> bool) -> bool {
    if condition() {
        return true;
    }
    let (deadline, mut pause) = (clock::after(timeout), Duration::from_millis(1));
    while clock::monotonic() < deadline {
        scheduler::block_until(clock::after(pause).min(deadline));
        if condition() {
            return true;
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
    false
}

fn wake_next(turns: impl core::ops::Deref<Target = Turns>) {
    let next = turns.waiting.front().map(|(_, fiber)| fiber.clone());
    drop(turns);
    next.inspect(|fiber| fiber.unblock());
}

//! AIO contexts, like `struct kioctx` in Linux's `fs/aio.c`. Each holds the results that have not
//! been collected.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use zerocopy::{Immutable, IntoBytes};

use crate::abi::{Errno, Result};
use crate::process::Task;
use crate::sync::Mutex;
use crate::time::Instant;
use crate::wait::WaitQueue;

/// `struct io_event`
#[derive(Clone, Copy, zerocopy::FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct IoEvent {
    pub data: u64,
    pub request: u64,
    pub result: i64,
    pub unused: i64,
}

/// Linux's `struct kioctx`.
pub struct AioContext {
    capacity: usize,
    pub(super) state: Mutex<State>,
    queue: WaitQueue,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) results: VecDeque<IoEvent>,
    in_progress: usize,
    destroyed: bool,
}

impl AioContext {
    /// `/proc/sys/fs/aio-max-nr`: how many results an address space may have room for.
    pub const MOST: usize = 65_536;

    pub fn new(capacity: usize) -> Self {
        Self { capacity, state: Mutex::default(), queue: WaitQueue::default() }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Runs `request`, if there is room for its result.
    pub fn perform(&self, request: impl FnOnce() -> Result<IoEvent>) -> Result {
        let mut state = self.state.lock();
        if state.results.len() + state.in_progress >= self.capacity {
            return Err(Errno::AGAIN);
        }
        state.in_progress += 1;
        drop(state);
        let result = request();
        let mut state = self.state.lock();
        state.in_progress -= 1;
        state.results.push_back(result?);
        drop(state);
        self.queue.notify_all();
        Ok(())
    }

    /// Waits for `least` results, and hands up to `most` to `deliver`. A wait that ends early
    /// hands over those that there are.
    pub fn collect(
        &self,
        task: &Task,
        [least, most]: [usize; 2],
        deadline: Option<Instant>,
        deliver: impl FnOnce(&[IoEvent]) -> Result,
    ) -> Result<usize> {
        let waited = task.wait_until(&self.queue, deadline, || {
            let state = self.state.lock();
            (state.destroyed || state.results.len() >= least).then_some(())
        });
        let mut state = self.state.lock();
        let results: Vec<_> = state.results.iter().take(most).copied().collect();
        match waited {
            _ if state.destroyed => return Err(Errno::INVAL),
            Err(Errno::RESTART) if results.is_empty() => return Err(Errno::RESTART_UNLESS_HANDLED),
            _ => deliver(&results)?,
        }
        state.results.drain(..results.len());
        Ok(results.len())
    }

    pub fn destroy(&self) {
        self.state.lock().destroyed = true;
        self.queue.notify_all();
    }
}

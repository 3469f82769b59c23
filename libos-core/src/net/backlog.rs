//! A listener's accept queue, like Linux's `request_sock_queue`.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;

use super::connection::End;
use super::unix::ScmRights;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::sync::Mutex;
use crate::wait::WaitQueue;

/// An accept queue. `C` is what the listener is told of each client.
pub struct Backlog<C> {
    state: Mutex<State<C>>,
    /// The listener's.
    queue: WaitQueue,
}

struct State<C> {
    /// Zero unless the socket listens.
    capacity: usize,
    /// The clients past `capacity` are kept waiting.
    pending: VecDeque<(End, C)>,
}

impl<C> Backlog<C> {
    pub fn new(queue: &WaitQueue) -> Self {
        let state = Mutex::new(State { capacity: 0, pending: VecDeque::new() });
        Self { state, queue: queue.clone() }
    }

    /// Starts to listen, or changes the length. As on Linux, there is room for one more.
    pub fn open(&self, length: usize) {
        let state = &mut *self.state.lock();
        state.capacity = length + 1;
        state.pending.iter().take(state.capacity).for_each(|entry| entry.0.admit_peer());
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().capacity > 0
    }

    /// What [`open`](Self::open) was given, if the socket listens; and `show` of each connection.
    pub fn describe<T>(&self, mut show: impl FnMut(&End, &C) -> T) -> (Option<usize>, Vec<T>) {
        let state = self.state.lock();
        (
            state.capacity.checked_sub(1),
            state.pending.iter().map(|entry| show(&entry.0, &entry.1)).collect(),
        )
    }

    /// Adds a restored connection, whose client already has its state.
    pub fn reinstate(&self, end: End, client: C) {
        self.state.lock().pending.push_back((end, client));
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().pending.is_empty()
    }

    /// Adds a connection. If there is no room, a client that `may_wait` is kept waiting, as TCP's
    /// is, and any other gets `EAGAIN`.
    pub fn push(&self, end: End, client: C, may_wait: bool) -> Result {
        let mut state = self.state.lock();
        if state.capacity == 0 {
            return Err(Errno::CONNREFUSED);
        }
        if state.pending.len() >= state.capacity {
            if !may_wait {
                return Err(Errno::AGAIN);
            }
            if state.pending.len().is_power_of_two() {
                state.pending.retain(|entry| !entry.0.is_abandoned());
            }
        }
        if state.pending.len() >= state.capacity {
            end.hold_peer();
        }
        state.pending.push_back((end, client));
        drop(state);
        self.queue.notify(Events::READABLE);
        Ok(())
    }

    /// Takes the first connection, and tells `room` if the backlog was full.
    pub fn pop(&self, room: &WaitQueue) -> Option<(End, C)> {
        let mut state = self.state.lock();
        let entry = state.pending.pop_front()?;
        let last = state.capacity.saturating_sub(1);
        while state.pending.get(last).is_some_and(|next| next.0.is_abandoned()) {
            state.pending.remove(last);
        }
        state.pending.get(last).inspect(|next| next.0.admit_peer());
        let was_full = state.pending.len() >= last;
        drop(state);
        if was_full {
            room.notify(Events::WRITABLE);
        }
        Some(entry)
    }

    /// Stops listening, and turns every client away.
    pub fn close(&self) {
        let closed = State { capacity: 0, pending: VecDeque::new() };
        let State { pending, .. } = mem::replace(&mut *self.state.lock(), closed);
        pending.iter().for_each(|entry| entry.0.close(true));
        self.queue.notify_all();
    }

    pub fn visit_scm_rights(&self, visit: &mut dyn FnMut(&ScmRights)) {
        self.state.lock().pending.iter().for_each(|entry| entry.0.visit_scm_rights(visit));
    }
}

//! The receiving side of a datagram socket: its receive queue, pending error and shutdown state.

use core::mem;

use super::Incoming;
use super::connection::after_shutdown;
use super::receive_queue::ReceiveQueue;
use crate::abi::net::{MessageFlags, Shutdown};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::Sink;
use crate::sync::{Mutex, MutexGuard};
use crate::wait::WaitQueue;

/// `P` is what else a sender must know of the socket, such as whom it is connected to.
pub struct DatagramQueue<P> {
    state: Mutex<Contents<P>>,
    /// The socket's.
    pub queue: WaitQueue,
}

#[derive(Default)]
pub struct Contents<P> {
    pub receive_queue: ReceiveQueue,
    pub shut: Shutdown,
    pub closed: bool,
    pub error: Option<Errno>,
    pub protocol_state: P,
}

impl<P: Default> DatagramQueue<P> {
    pub fn new(queue: &WaitQueue) -> Self {
        Self { state: Mutex::default(), queue: queue.clone() }
    }

    pub fn lock(&self) -> MutexGuard<'_, Contents<P>> {
        self.state.lock()
    }

    pub fn receive(&self, into: &mut Sink<'_>, flags: MessageFlags) -> Result<Incoming> {
        let mut state = self.lock();
        if let Some(error) = state.error.take() {
            return Err(error);
        }
        let has_ended = state.shut.contains(Shutdown::READ) && state.receive_queue.is_empty();
        if has_ended && !flags.contains(MessageFlags::DONTWAIT) {
            return Ok(Incoming::default());
        }
        state.receive_queue.take_message(into, flags)
    }

    /// What the socket is ready for, apart from writing.
    pub fn ready(&self) -> Events {
        let state = self.lock();
        Events::READABLE.when(!state.receive_queue.is_empty())
            | Events::ERR.when(state.error.is_some())
            | after_shutdown(state.shut)
    }

    pub fn shut_down(&self, how: Shutdown) {
        self.lock().shut |= how;
        self.queue.notify_all();
    }

    pub fn close(&self) {
        let closed = Contents { closed: true, ..Contents::default() };
        let unread = mem::replace(&mut *self.lock(), closed);
        drop(unread);
    }
}

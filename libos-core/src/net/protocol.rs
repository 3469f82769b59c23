//! What a kind of socket implements, like Linux's `proto_ops`; and the messages that pass through
//! it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::IpAddr;

use super::Socket;
use super::unix::ScmRights;
use crate::abi::net::{Address, Measure, MessageFlags, OptionName, Sender, Shutdown};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::pal::Handle;
use crate::process::Task;
use crate::wait::Sources;

/// What travels with bytes.
#[derive(Clone, Default)]
pub struct AncillaryData {
    pub from: Option<Address>,
    pub sender: Option<Sender>,
    pub scm_rights: Option<Arc<ScmRights>>,
    pub packet: Packet,
}

/// What is known of a datagram's IP header.
#[derive(Clone, Copy, Default)]
pub struct Packet {
    pub to: Option<IpAddr>,
    pub hops: Option<u8>,
    pub class: Option<u8>,
}

/// A message to send, but for its bytes.
#[derive(Default)]
pub struct Outgoing<'a> {
    /// A `struct sockaddr`.
    pub to: Option<&'a [u8]>,
    pub flags: MessageFlags,
    pub ancillary: AncillaryData,
}

/// A message that was received, but for its bytes.
#[derive(Default)]
pub struct Incoming {
    /// How many bytes were taken.
    pub count: usize,
    /// How many more the message had, which did not fit.
    pub lost: usize,
    pub ancillary: AncillaryData,
}

impl Incoming {
    pub fn of(count: usize) -> Self {
        Self { count, ..Self::default() }
    }
}

/// The behaviour of one socket. An address is a `struct sockaddr`, as the guest gave it.
///
/// Only `connect` waits. The rest answer `EAGAIN`, and [`sources`](Self::sources) say what to wait
/// on.
pub trait Protocol: core::any::Any + Send + Sync {
    fn bind(&self, task: &Task, socket: &Socket, address: &[u8]) -> Result;

    fn connect(&self, task: &Task, socket: &Socket, address: &[u8], may_wait: bool) -> Result;

    fn listen(&self, _task: &Task, _socket: &Socket, _backlog: usize) -> Result {
        Err(Errno::OPNOTSUPP)
    }

    /// Returns the new socket, and its peer.
    fn accept(&self, _socket: &Socket) -> Result<(Socket, Address)> {
        Err(Errno::OPNOTSUPP)
    }

    fn local_address(&self, socket: &Socket) -> Result<Address>;

    fn peer_address(&self) -> Result<Address>;

    /// A stream may take only part.
    fn send(
        &self,
        task: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize>;

    fn receive(
        &self,
        task: &Task,
        socket: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming>;

    fn shut_down(&self, _socket: &Socket, _how: Shutdown) -> Result {
        Err(Errno::OPNOTSUPP)
    }

    /// What the socket is ready for, apart from its host handle.
    fn ready(&self, socket: &Socket) -> Events;

    fn sources(&self, socket: &Socket) -> Sources {
        Sources { host: self.host(), ..(&socket.queue).into() }
    }

    fn host(&self) -> Option<Arc<Handle>> {
        None
    }

    fn is_listening(&self) -> bool {
        false
    }

    /// Takes the error that the kernel has been keeping for the next call.
    fn take_error(&self) -> Option<Errno>;

    /// The value of an option that only this kind of socket has.
    fn option(&self, _name: OptionName) -> Option<Vec<u8>> {
        None
    }

    /// Called when an option has been set.
    fn options_changed(&self, _socket: &Socket) {}

    /// Answers a question about what is queued.
    fn measure(&self, what: Measure) -> Result<usize>;

    /// Leaves a message from the kernel, if this kind of socket takes any.
    fn post(&self, _socket: &Socket, _message: &[u8]) {}

    /// Shows each `SCM_RIGHTS` message that waits to be received.
    fn visit_scm_rights(&self, _visit: &mut dyn FnMut(&ScmRights)) {}

    /// The socket is closed for good. This may come more than once.
    fn release(&self, socket: &Socket);
}

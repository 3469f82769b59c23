//! A standard stream that is a stream socket of the host's, as under inetd or a Node.js parent.
//!
//! Whatever its family, the guest sees one end of a pair of Unix sockets. Others may share its
//! description, so each call says for itself that it must not wait.

use alloc::boxed::Box;
use alloc::sync::Arc;

use zerocopy::IntoBytes;

use super::{Incoming, Outgoing, Protocol, Socket};
use crate::abi::net::option::SO_TYPE;
use crate::abi::net::{Address, Family, Measure, MessageFlags, Shutdown, SocketKind, UnixName};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::pal::{Handle, Input, host_io};
use crate::process::Task;
use crate::wait::{Sources, WaitQueue};

pub(super) struct Inherited(Arc<Handle>);

/// `handle` as a socket, if it is one for a stream.
pub fn inherit(task: &Task, handle: &Arc<Handle>) -> Option<Socket> {
    let mut kind = 0u32;
    host_io().socket_option(handle, SO_TYPE, kind.as_mut_bytes()).ok()?;
    let kind = SocketKind::try_from(kind).ok().filter(|&kind| kind == SocketKind::Stream)?;
    let protocol = Box::new(Inherited(handle.clone()));
    Some(Socket::new(task, Family::UNIX, kind, WaitQueue::default(), protocol))
}

impl Protocol for Inherited {
    fn bind(&self, _: &Task, _: &Socket, _: &[u8]) -> Result {
        Err(Errno::INVAL)
    }

    fn connect(&self, _: &Task, _: &Socket, _: &[u8], _: bool) -> Result {
        Err(Errno::ISCONN)
    }

    fn local_address(&self, _: &Socket) -> Result<Address> {
        Ok(Address::Unix(UnixName::Unnamed))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(Address::Unix(UnixName::Unnamed))
    }

    fn send(
        &self,
        _: &Task,
        _: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize> {
        if message.ancillary.scm_rights.is_some() {
            return Err(Errno::OPNOTSUPP);
        }
        from.lend(|bytes| {
            let first = match bytes {
                Input::Guest(spans) => Input::Guest(spans.take(1)),
                _ => bytes,
            };
            host_io().send(&self.0, first, MessageFlags::DONTWAIT)
        })
    }

    fn receive(
        &self,
        _: &Task,
        _: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        let flags = flags & MessageFlags::PEEK | MessageFlags::DONTWAIT;
        into.lend(|room| Ok(host_io().receive(&self.0, room, flags)?.0)).map(Incoming::of)
    }

    fn shut_down(&self, _: &Socket, how: Shutdown) -> Result {
        host_io().shut_down(&self.0, how)
    }

    fn ready(&self, _: &Socket) -> Events {
        Events::empty()
    }

    fn sources(&self, _: &Socket) -> Sources {
        (&self.0).into()
    }

    fn host(&self) -> Option<Arc<Handle>> {
        Some(self.0.clone())
    }

    fn take_error(&self) -> Option<Errno> {
        None
    }

    fn measure(&self, what: Measure) -> Result<usize> {
        host_io().measure(&self.0, what)
    }

    fn release(&self, _: &Socket) {}
}

//! Sockets in a checkpoint.
//!
//! What is wholly the kernel's comes back as it was. A socket that was bound is bound again, under
//! the new policy. A connection with the outside cannot be, and reads as reset.

mod queues;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::time::Duration;

use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

pub use self::queues::{End, Name, Restored, SavedDatagrams};
use super::inet::saved::{Tcp, Udp};
use super::netlink::Netlink;
use super::options::for_host;
use super::unix::saved::{Datagram, Stream};
use super::{Protocol, inet, unix};
use crate::abi::net::{Family, OptionName, SocketKind};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Index, Loader, MALFORMED, Saver};
use crate::fs::File;
use crate::wait::WaitQueue;

#[derive(Serialize, Deserialize)]
pub struct Socket {
    family: Family,
    kind: u32,
    options: Vec<(OptionName, i32)>,
    /// For receiving, and for sending.
    timeouts: [Option<Duration>; 2],
    linger: [i32; 2],
    /// The first program started with it.
    was_handed: bool,
    state: State,
}

#[derive(Serialize, Deserialize)]
enum State {
    Stream(Box<Stream>),
    Datagram(Datagram),
    Tcp(Tcp),
    Udp(Udp),
    /// With its port ID.
    Netlink(SavedDatagrams, u32),
}

/// How a socket can follow its process to another sandbox.
pub enum MigrationMode {
    /// The host's own socket goes along.
    Handle,
    /// Its bytes are passed on.
    Relay,
    None,
}

pub fn migration_mode(socket: &super::Socket) -> MigrationMode {
    match socket.kind {
        SocketKind::Stream if socket.is::<inet::Tcp>() && socket.protocol.host().is_some() => {
            MigrationMode::Handle
        }
        SocketKind::Stream if !socket.protocol.is_listening() => MigrationMode::Relay,
        _ => MigrationMode::None,
    }
}

/// Whether a socket is closed for a migrating process that has not named it. Only one that has no
/// name and no address is copied, and it finds its peer gone unless that comes along too.
pub fn stays_behind(socket: &super::Socket) -> bool {
    !(socket.is::<Netlink>() || unix::saved::is_unbound(socket))
}

impl super::Socket {
    pub(super) fn protocol_as<T: Protocol>(&self) -> Result<&T> {
        (&*self.protocol as &dyn Any).downcast_ref().ok_or(MALFORMED)
    }

    fn is<T: Protocol>(&self) -> bool {
        self.protocol_as::<T>().is_ok()
    }
}

impl Socket {
    pub fn save(
        saver: &mut Saver<'_>,
        file: &Arc<File>,
        socket: &super::Socket,
    ) -> CheckpointResult<Self> {
        let state = match () {
            () if let Ok(it) = socket.protocol_as() => {
                State::Stream(Box::new(Stream::save(saver, it)))
            }
            () if let Ok(it) = socket.protocol_as() => State::Datagram(Datagram::save(saver, it)),
            () if let Ok(it) = socket.protocol_as() => State::Tcp(Tcp::save(saver, file, it)?),
            () if let Ok(it) = socket.protocol_as() => State::Udp(Udp::save(saver, it)),
            () => {
                let Netlink(datagram_queue) = socket.protocol_as().map_err(|_| Errno::OPNOTSUPP)?;
                let contents = datagram_queue.lock();
                State::Netlink(SavedDatagrams::save(saver, &contents), contents.protocol_state)
            }
        };
        let options = socket.options.lock();
        Ok(Self {
            family: socket.family,
            kind: socket.kind as u32,
            options: options.values.to_vec(),
            timeouts: [options.receive_timeout, options.send_timeout],
            linger: options.linger,
            was_handed: socket.handed.is_some(),
            state,
        })
    }

    /// It is to be the file with this `index`.
    pub fn restore<'a>(
        &'a self,
        loader: &mut Loader<'a>,
        index: Index,
    ) -> CheckpointResult<super::Socket> {
        let kind = SocketKind::try_from(self.kind).map_err(|_| MALFORMED)?;
        let (ends, is_connected) = match &self.state {
            State::Stream(stream) => (stream.end().into_iter().collect(), true),
            State::Tcp(tcp) => (tcp.ends(), tcp.is_private_connection()),
            _ => (Vec::new(), false),
        };
        let ends = ends.into_iter().map(|end| end.restore(loader)).collect::<Result<Vec<_>>>()?;
        let end = ends.first().filter(|_| is_connected).cloned();
        let mut socket = super::create(loader.task, self.family, kind, 0).map_err(|_| MALFORMED)?;
        if let Some(end) = &end {
            socket.queue = WaitQueue::clone(end.queue());
        }
        for &(name, value) in &self.options {
            socket.set_number(name, for_host(name, value).as_bytes()).map_err(|_| MALFORMED)?;
        }
        let options = socket.options.get_mut();
        [options.receive_timeout, options.send_timeout] = self.timeouts;
        options.linger = self.linger;

        match &self.state {
            State::Stream(stream) => stream.restore(loader, &socket, end)?,
            State::Datagram(datagram) => datagram.restore(loader, &socket)?,
            State::Tcp(_) | State::Udp(_) | State::Netlink(..) => {}
        }
        let settle = move |loader: &Loader<'_>, socket: &super::Socket| match &self.state {
            State::Stream(_) | State::Datagram(_) => Ok(()),
            State::Tcp(tcp) => tcp.restore(loader, socket, &ends),
            State::Udp(udp) => udp.restore(loader, socket),
            State::Netlink(datagrams, port) => {
                let mut contents = socket.protocol_as::<Netlink>()?.0.lock();
                contents.protocol_state = *port;
                Ok(datagrams.restore(loader, &mut contents)?)
            }
        };
        if !self.was_handed {
            return settle(loader, &socket).map(|()| socket);
        }
        // A program that knows nothing of such a socket has bound its own, which comes first.
        loader.later(move |loader| {
            let Some(file) = loader.file(index) else { return Ok(()) };
            match settle(loader, file.downcast().ok_or(MALFORMED)?) {
                Err(failure)
                    if failure.error == Some(Errno::ADDRINUSE) && self.is_doubled(loader) =>
                {
                    Ok(())
                }
                settled => settled,
            }
        });
        Ok(socket)
    }

    /// Whether another socket of the sandbox has its address.
    fn is_doubled(&self, loader: &Loader<'_>) -> bool {
        let network = &loader.task.kernel.network;
        match &self.state {
            State::Tcp(tcp) => tcp.address().is_some_and(|it| network.tcp.is_held(it.port())),
            State::Udp(udp) => udp.address().is_some_and(|it| network.udp.is_held(it.port())),
            _ => false,
        }
    }
}

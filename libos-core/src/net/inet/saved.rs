//! TCP and UDP sockets in a checkpoint.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::tcp::{self, Listener, PendingConnection};
use super::{Binding, udp};
use crate::abi::Result;
use crate::abi::net::Address;
use crate::checkpoint::{CheckpointResult, ErrorContext, Index, Loader, Saver};
use crate::fs::File;
use crate::net::connection::{self, ConnectionKind};
use crate::net::saved::{End, SavedDatagrams};
use crate::net::{MAX_BACKLOG, Protocol, Socket};

#[derive(Serialize, Deserialize)]
pub struct Tcp {
    bound: Option<Bound>,
    stage: Stage,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
    is_connecting: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Bound {
    address: SocketAddr,
    is_implicit: bool,
}

#[derive(Serialize, Deserialize)]
enum Stage {
    Idle,
    /// With the private connections that wait, each from and to an address.
    Listening {
        backlog: usize,
        pending: Vec<(End, SocketAddr, SocketAddr)>,
    },
    Private(End),
    Reset,
    /// The handle with this index, from the sandbox that its process has left.
    Passed {
        handle: Index,
        is_listening: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Udp {
    bound: Option<Bound>,
    peer: Option<SocketAddr>,
    datagrams: SavedDatagrams,
}

impl Bound {
    fn save<T>(binding: &Option<Binding<T>>, is_implicit: bool) -> Option<Self> {
        binding.as_ref().map(|binding| Self { address: binding.address(), is_implicit })
    }

    /// As the guest did, and so under the rules.
    fn ask(self, loader: &Loader<'_>, socket: &Socket) -> Result {
        socket.protocol.bind(
            loader.task,
            socket,
            &Address::Inet(self.address).encode(socket.family),
        )
    }
}

impl Tcp {
    pub fn save(saver: &mut Saver<'_>, file: &Arc<File>, tcp: &tcp::Tcp) -> Result<Self> {
        let state = tcp.state.lock();
        let migrated = saver.migrated.as_mut().filter(|migrated| migrated.is_named(file));
        let stage = match (&state.stage, migrated) {
            (tcp::Stage::Host(host) | tcp::Stage::Listening(_, Some(host)), Some(migrated)) => {
                let is_listening = matches!(state.stage, tcp::Stage::Listening(..));
                Stage::Passed { handle: migrated.pass(host)?, is_listening }
            }
            (tcp::Stage::Idle, _) => Stage::Idle,
            (tcp::Stage::Host(_), _) => Stage::Reset,
            (tcp::Stage::Private(end), _) => Stage::Private(End::save(saver, end)),
            (tcp::Stage::Listening(listener, _), _) => {
                let (backlog, pending) =
                    listener.describe(|end, it| (End::save(saver, end), it.from, it.to));
                Stage::Listening { backlog: backlog.unwrap_or(0), pending }
            }
        };
        let &tcp::State { local, peer, is_connecting, is_implicit, .. } = &*state;
        Ok(Self {
            bound: Bound::save(&state.binding, is_implicit),
            stage,
            local,
            peer,
            is_connecting,
        })
    }

    pub fn is_private_connection(&self) -> bool {
        matches!(self.stage, Stage::Private(_))
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.bound.map(|bound| bound.address)
    }

    /// The ends of its connection, or of the connections that wait for it.
    pub fn ends(&self) -> Vec<&End> {
        match &self.stage {
            Stage::Private(end) => [end].into(),
            Stage::Listening { pending, .. } => pending.iter().map(|entry| &entry.0).collect(),
            _ => Vec::new(),
        }
    }

    /// `ends` have been made from its [own](Self::ends).
    pub fn restore(
        &self,
        loader: &Loader<'_>,
        socket: &Socket,
        ends: &[connection::End],
    ) -> CheckpointResult {
        let tcp = socket.protocol_as::<tcp::Tcp>()?;
        let passed = |handle| loader.passed(handle).map(Arc::new);
        let stage = match (&self.stage, ends) {
            (Stage::Idle | Stage::Listening { .. }, _) | (Stage::Private(_), []) => {
                let address = self.address().unwrap_or(socket.family.wildcard());
                return self
                    .bind(loader, socket, ends)
                    .with_context(|| format!("cannot listen on {address}"));
            }
            (Stage::Private(_), [end, ..]) => tcp::Stage::Private(end.clone()),
            (Stage::Reset, _) => {
                let queues = [socket.queue.clone(), Default::default()];
                let [near, far] = connection::End::pair(ConnectionKind::Tcp, queues);
                far.close(true);
                tcp::Stage::Private(near)
            }
            (&Stage::Passed { handle, is_listening: false }, _) => {
                tcp::Stage::Host(passed(handle)?)
            }
            (&Stage::Passed { handle, is_listening: true }, _) => {
                tcp::Stage::Listening(Arc::new(Listener::new(&socket.queue)), Some(passed(handle)?))
            }
        };
        let mut state = tcp.state.lock();
        // A connection needs no address but to keep others from it, and may have shared it.
        state.binding =
            self.address().and_then(|it| socket.bind_privately(&socket.network.tcp, it).ok());
        state.is_implicit = self.bound.is_some_and(|bound| bound.is_implicit);
        (state.stage, state.is_connecting) = (stage, self.is_connecting);
        (state.local, state.peer) = (self.local, self.peer);
        Ok(())
    }

    fn bind(&self, loader: &Loader<'_>, socket: &Socket, ends: &[connection::End]) -> Result {
        let tcp = socket.protocol_as::<tcp::Tcp>()?;
        match self.bound {
            Some(Bound { address, is_implicit: true }) => {
                let mut state = tcp.state.lock();
                state.binding = Some(socket.bind_privately(&socket.network.tcp, address)?);
                state.is_implicit = true;
            }
            bound => bound.map_or(Ok(()), |bound| bound.ask(loader, socket))?,
        }
        let Stage::Listening { backlog, pending } = &self.stage else { return Ok(()) };
        tcp.listen(loader.task, socket, (*backlog).min(MAX_BACKLOG as usize))?;
        if let tcp::Stage::Listening(listener, _) = &tcp.state.lock().stage {
            for (end, &(_, from, to)) in ends.iter().zip(pending) {
                listener.reinstate(end.clone(), PendingConnection { from, to });
            }
        }
        Ok(())
    }
}

impl Udp {
    pub fn save(saver: &mut Saver<'_>, udp: &udp::Udp) -> Self {
        let (peer, state) = (udp.peer(), udp.state.lock());
        let datagrams = SavedDatagrams::save(saver, &udp.datagram_queue.lock());
        Self { bound: Bound::save(&state.binding, state.is_implicit), peer, datagrams }
    }

    pub fn address(&self) -> Option<SocketAddr> {
        self.bound.map(|bound| bound.address)
    }

    pub fn restore(&self, loader: &Loader<'_>, socket: &Socket) -> CheckpointResult {
        let udp = socket.protocol_as::<udp::Udp>()?;
        if let Some(bound @ Bound { address, is_implicit }) = self.bound {
            let privately = || {
                let mut state = udp.state.lock();
                state.is_implicit = true;
                udp.adopt(socket, &mut state, socket.bind_privately(&socket.network.udp, address)?)
            };
            let bound = if is_implicit { privately() } else { bound.ask(loader, socket) };
            bound.with_context(|| format!("cannot listen on {address}"))?;
        }
        if let Some(peer) = self.peer {
            // A peer that the rules refuse stays the peer, and each datagram to it is refused.
            let address = Address::Inet(peer).encode(socket.family);
            let connected = udp.connect(loader.task, socket, &address, false);
            connected.or_else(|_| udp.set_peer(socket, Some(peer), false))?;
        }
        Ok(self.datagrams.restore(loader, &mut udp.datagram_queue.lock())?)
    }
}

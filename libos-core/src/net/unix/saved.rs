//! Unix sockets in a checkpoint.

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::names::{self, Target};
use super::stream::{self, Listener};
use super::{UnixQueue, datagram};
use crate::abi::fs::{Fd, FileKind};
use crate::abi::net::Shutdown;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, ErrorContext, Index, Loader, Saver, quoted};
use crate::fs::NewNode;
use crate::net::backlog::Backlog;
use crate::net::saved::{End, Name, SavedDatagrams};
use crate::net::{MAX_BACKLOG, Socket, connection};
use crate::process::Pid;
use crate::process::saved::Credentials;
use crate::sync::Mutex;

#[derive(Serialize, Deserialize)]
pub struct Stream {
    name: Name,
    bound: Option<Bound>,
    connected: Option<(End, PeerInfo)>,
    shut: u32,
}

#[derive(Serialize, Deserialize)]
struct Bound {
    claim: Claim,
    backlog: Option<usize>,
    pending: Vec<(End, PeerInfo)>,
    owner: Option<PeerInfo>,
}

#[derive(Serialize, Deserialize)]
struct PeerInfo(Name, Identity);

#[derive(Serialize, Deserialize)]
struct Identity(Pid, Credentials);

/// Where the node of a name is now, if it has one.
#[derive(Serialize, Deserialize)]
struct Claim(Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
pub struct Datagram {
    datagram_queue: Index,
    name: Name,
    claim: Option<Claim>,
    /// Its datagram queue, and its name.
    peer: Option<(Index, Name)>,
    maker: Option<Identity>,
    datagrams: SavedDatagrams,
}

pub fn is_unbound(socket: &Socket) -> bool {
    socket.protocol_as::<stream::Stream>().is_ok_and(|it| it.state.lock().bound.is_none())
        || socket.protocol_as::<datagram::Datagram>().is_ok_and(|it| it.claim.lock().is_none())
}

impl Identity {
    fn save(identity: &super::Identity) -> Self {
        Self(identity.pid, Credentials::save(&identity.credentials))
    }

    fn restore(&self) -> super::Identity {
        super::Identity { pid: self.0, credentials: self.1.restore() }
    }
}

impl PeerInfo {
    fn save(peer_info: &stream::PeerInfo) -> Self {
        Self(Name::save(&peer_info.name), Identity::save(&peer_info.identity))
    }

    fn restore(&self) -> stream::PeerInfo {
        stream::PeerInfo { name: self.0.restore(), identity: self.1.restore() }
    }
}

impl Claim {
    fn save(saver: &Saver<'_>, claim: &names::Claim) -> Self {
        Self(claim.node.as_ref().and_then(|node| saver.path_of(node)))
    }

    /// A host's directory may be a copy that lacks the node.
    fn restore(
        &self,
        loader: &Loader<'_>,
        socket: &Socket,
        name: &Name,
        target: Target,
    ) -> CheckpointResult<names::Claim> {
        let task = loader.task;
        let find = |path: &Vec<u8>| {
            match task.find_again(path) {
                Ok(node) if node.kind != FileKind::Socket => Err(Errno::ADDRINUSE),
                Err(Errno::NOENT) => task.make_node(Fd::CWD, path, NewNode::Socket, 0o777),
                found => found,
            }
            .with_context(|| format!("cannot bind {}", quoted(path)))
        };
        let node = self.0.as_ref().map(find).transpose()?;
        Ok(socket.network.names.claim_at(task, name.restore(), node, socket.kind, target)?)
    }
}

impl Stream {
    pub fn save(saver: &mut Saver<'_>, stream: &stream::Stream) -> Self {
        let state = stream.state.lock();
        let bound = state.bound.as_ref().map(|(claim, listener)| {
            let (backlog, pending) =
                listener.backlog.describe(|end, it| (End::save(saver, end), PeerInfo::save(it)));
            let owner = listener.owner.lock().as_ref().map(PeerInfo::save);
            Bound { claim: Claim::save(saver, claim), backlog, pending, owner }
        });
        let connected =
            state.connected.as_ref().map(|(end, it)| (End::save(saver, end), PeerInfo::save(it)));
        Self { name: Name::save(&state.name), bound, connected, shut: state.shut.bits() }
    }

    pub fn end(&self) -> Option<&End> {
        self.connected.as_ref().map(|connected| &connected.0)
    }

    pub fn restore<'a>(
        &'a self,
        loader: &mut Loader<'a>,
        socket: &Socket,
        end: Option<connection::End>,
    ) -> CheckpointResult {
        let mut bound = None;
        if let Some(Bound { claim, backlog: length, pending, owner }) = &self.bound {
            let backlog = Backlog::new(&socket.queue);
            length.inspect(|&length| backlog.open(length.min(MAX_BACKLOG as usize)));
            for (end, caller) in pending {
                backlog.reinstate(end.restore(loader)?, caller.restore());
            }
            let listener = Arc::new(Listener {
                backlog,
                owner: Mutex::new(owner.as_ref().map(PeerInfo::restore)),
            });
            let target = Target::Listener(listener.clone());
            bound = Some((claim.restore(loader, socket, &self.name, target)?, listener));
        }
        *socket.protocol_as::<stream::Stream>()?.state.lock() = stream::State {
            name: self.name.restore(),
            bound,
            connected: end.zip(self.connected.as_ref().map(|(_, peer)| peer.restore())),
            shut: Shutdown::from_bits_truncate(self.shut),
        };
        Ok(())
    }
}

impl Datagram {
    pub fn save(saver: &mut Saver<'_>, datagram: &datagram::Datagram) -> Self {
        let claim = datagram.claim.lock().as_ref().map(|claim| Claim::save(saver, claim));
        let contents = datagram.datagram_queue.lock();
        let (name, peer) =
            (Name::save(&contents.protocol_state.name), contents.protocol_state.peer.clone());
        let datagrams = SavedDatagrams::save(saver, &contents);
        drop(contents);
        Self {
            datagram_queue: saver.tag(&datagram.datagram_queue),
            name,
            claim,
            peer: peer.map(|peer| (saver.tag(&peer), Name::save(&peer.lock().protocol_state.name))),
            maker: datagram.maker.lock().as_ref().map(Identity::save),
            datagrams,
        }
    }

    pub fn restore<'a>(&'a self, loader: &mut Loader<'a>, socket: &Socket) -> CheckpointResult {
        let datagram = socket.protocol_as::<datagram::Datagram>()?;
        let datagram_queue = datagram.datagram_queue.clone();
        datagram_queue.lock().protocol_state.name = self.name.restore();
        *datagram.maker.lock() = self.maker.as_ref().map(Identity::restore);
        if let Some(claim) = &self.claim {
            let target = Target::Datagram(datagram_queue.clone());
            *datagram.claim.lock() = Some(claim.restore(loader, socket, &self.name, target)?);
        }
        loader.net.datagram_queues.insert(self.datagram_queue, datagram_queue.clone());
        loader.later(move |loader| Ok(self.fill(loader, &datagram_queue)?));
        Ok(())
    }

    fn fill(&self, loader: &Loader<'_>, datagram_queue: &UnixQueue) -> Result {
        let peer = self.peer.as_ref().map(|(peer, name)| {
            loader.net.datagram_queues.get(peer).cloned().unwrap_or_else(|| {
                let closed = UnixQueue::new(&Default::default());
                closed.close();
                closed.lock().protocol_state.name = name.restore();
                Arc::new(closed)
            })
        });
        let mut contents = Default::default();
        self.datagrams.restore(loader, &mut contents)?;
        let mut own = datagram_queue.lock();
        contents.protocol_state = core::mem::take(&mut own.protocol_state);
        contents.protocol_state.peer = peer;
        *own = contents;
        Ok(())
    }
}

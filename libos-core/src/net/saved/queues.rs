//! Receive queues and the ends of connections, in a checkpoint.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::abi::net::{self as abi, Sender, Shutdown, UnixName};
use crate::abi::{Errno, Result};
use crate::checkpoint::{Index, Loader, MALFORMED, Raw, Saver, require};
use crate::net::connection::{self, ConnectionKind, Progress};
use crate::net::datagram_queue::Contents;
use crate::net::protocol::{AncillaryData, Packet};
use crate::net::receive_queue::{self, Run};
use crate::net::unix::{ScmRights, UnixQueue};

#[derive(Serialize, Deserialize)]
pub enum Name {
    Unnamed,
    Path(Vec<u8>),
    Abstract(Vec<u8>),
}

impl Name {
    pub fn save(name: &UnixName) -> Self {
        match name {
            UnixName::Unnamed => Self::Unnamed,
            UnixName::Path(path) => Self::Path(path.to_vec()),
            UnixName::Abstract(name) => Self::Abstract(name.to_vec()),
        }
    }

    pub fn restore(&self) -> UnixName {
        match self {
            Self::Unnamed => UnixName::Unnamed,
            Self::Path(path) => UnixName::Path(path[..].into()),
            Self::Abstract(name) => UnixName::Abstract(name[..].into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
enum Address {
    Unix(Name),
    Inet(SocketAddr),
    Netlink(u32),
}

/// One run of bytes, and what came with it.
#[derive(Serialize, Deserialize)]
struct SavedRun {
    bytes: Vec<u8>,
    from: Option<Address>,
    sender: Option<Raw<Sender>>,
    files: Vec<Index>,
    /// Its destination, its hops and its class.
    packet: (Option<IpAddr>, Option<u8>, Option<u8>),
}

#[derive(Serialize, Deserialize)]
struct ReceiveQueue {
    saved_runs: Vec<SavedRun>,
    mark: Option<usize>,
    urgent_taken: bool,
}

impl ReceiveQueue {
    fn save(saver: &mut Saver<'_>, receive_queue: &receive_queue::ReceiveQueue) -> Self {
        let mut bytes = receive_queue.bytes.to_vec().into_iter();
        let save_run = |Run { length, ancillary }: &Run| SavedRun {
            bytes: bytes.by_ref().take(*length).collect(),
            from: ancillary.from.as_ref().map(|from| match *from {
                abi::Address::Unix(ref name) => Address::Unix(Name::save(name)),
                abi::Address::Inet(address) => Address::Inet(address),
                abi::Address::Netlink(port) => Address::Netlink(port),
            }),
            sender: ancillary.sender.map(Raw),
            files: ancillary
                .scm_rights
                .iter()
                .flat_map(|it| it.files())
                .map(|it| saver.file(it))
                .collect(),
            packet: (ancillary.packet.to, ancillary.packet.hops, ancillary.packet.class),
        };
        Self {
            saved_runs: receive_queue.runs.iter().map(save_run).collect(),
            mark: receive_queue.mark,
            urgent_taken: receive_queue.urgent_taken,
        }
    }

    /// A file in it is left out unless it has been made.
    fn restore(&self, loader: &Loader<'_>) -> Result<receive_queue::ReceiveQueue> {
        let mut receive_queue = receive_queue::ReceiveQueue::default();
        for SavedRun { bytes, from, sender, files, packet: (to, hops, class) } in &self.saved_runs {
            let files: Vec<_> = files.iter().filter_map(|&file| loader.file(file)).collect();
            let in_flight = &loader.task.kernel.network.in_flight;
            let ancillary = AncillaryData {
                from: from.as_ref().map(|from| match *from {
                    Address::Unix(ref name) => abi::Address::Unix(name.restore()),
                    Address::Inet(address) => abi::Address::Inet(address),
                    Address::Netlink(port) => abi::Address::Netlink(port),
                }),
                sender: sender.map(|sender| sender.0),
                scm_rights: (!files.is_empty())
                    .then(|| ScmRights::new(in_flight, files))
                    .transpose()?,
                packet: Packet { to: *to, hops: *hops, class: *class },
            };
            receive_queue.push_message(&mut bytes[..].into(), ancillary)?;
        }
        require(self.mark.is_none_or(|mark| mark < receive_queue.len()))?;
        (receive_queue.mark, receive_queue.urgent_taken) = (self.mark, self.urgent_taken);
        Ok(receive_queue)
    }
}

/// What every datagram queue has, whatever its protocol.
#[derive(Serialize, Deserialize)]
pub struct SavedDatagrams {
    receive_queue: ReceiveQueue,
    shut: u32,
    error: Option<Errno>,
}

impl SavedDatagrams {
    pub fn save<P>(saver: &mut Saver<'_>, contents: &Contents<P>) -> Self {
        Self {
            receive_queue: ReceiveQueue::save(saver, &contents.receive_queue),
            shut: contents.shut.bits(),
            error: contents.error,
        }
    }

    pub fn restore<P>(&self, loader: &Loader<'_>, contents: &mut Contents<P>) -> Result {
        contents.receive_queue = self.receive_queue.restore(loader)?;
        (contents.shut, contents.error) =
            (Shutdown::from_bits_truncate(self.shut), plain(self.error)?);
        Ok(())
    }
}

/// Refuses an error that only the kernel may see.
fn plain(error: Option<Errno>) -> Result<Option<Errno>> {
    require(!error.is_some_and(Errno::is_restart)).map(|()| error)
}

#[derive(Serialize, Deserialize)]
pub struct End {
    /// The same for both ends.
    connection: Index,
    is_second: bool,
    is_tcp: bool,
    receive_queue: ReceiveQueue,
    /// Its own, and its peer's.
    progress: [Progress; 2],
    shut: u32,
    error: Option<Errno>,
    window: Option<u32>,
    peer_is_closed: bool,
}

#[derive(Default)]
pub struct Restored {
    /// Each end says whether it is accounted for: restored, or known to be closed.
    connections: BTreeMap<Index, [(connection::End, bool); 2]>,
    pub(in crate::net) datagram_queues: BTreeMap<Index, Arc<UnixQueue>>,
}

impl Restored {
    /// Closes the ends that have stayed in another sandbox.
    pub fn close_the_rest(&self) {
        let rest = self.connections.values().flatten().filter(|(_, is_known)| !is_known);
        rest.for_each(|(end, _)| end.close(false));
    }
}

impl End {
    pub fn save(saver: &mut Saver<'_>, end: &connection::End) -> Self {
        end.with(|this, peer| Self {
            connection: saver.tag(&end.connection),
            is_second: end.index == 1,
            is_tcp: end.connection.connection_kind == ConnectionKind::Tcp,
            receive_queue: ReceiveQueue::save(saver, &this.receive_queue),
            progress: [this.progress, peer.progress],
            shut: this.shut.bits(),
            error: this.error,
            window: this.window.map(|window| window as u32),
            peer_is_closed: peer.closed,
        })
    }

    pub fn restore<'a>(&'a self, loader: &mut Loader<'a>) -> Result<connection::End> {
        let connection_kind = if self.is_tcp { ConnectionKind::Tcp } else { ConnectionKind::Unix };
        let new =
            || connection::End::pair(connection_kind, Default::default()).map(|end| (end, false));
        let ends = loader.net.connections.entry(self.connection).or_insert_with(new);
        let [first, second] = ends;
        let ((end, is_known), (_, peer_is_known)) =
            if self.is_second { (second, first) } else { (first, second) };
        if core::mem::replace(is_known, true) {
            return Err(MALFORMED);
        }
        *peer_is_known |= self.peer_is_closed;
        let error = plain(self.error)?;
        end.with(|this, peer| {
            [this.progress, peer.progress] = self.progress;
            (this.shut, this.error) = (Shutdown::from_bits_truncate(self.shut), error);
            this.window = self.window.map(|window| window as usize);
            if self.peer_is_closed {
                (peer.closed, peer.shut) = (true, Shutdown::all());
            }
        });
        let (end, own) = (end.clone(), end.clone());
        loader.later(move |loader| {
            let receive_queue = self.receive_queue.restore(loader)?;
            own.with(|this, _| this.receive_queue = receive_queue);
            Ok(())
        });
        Ok(end)
    }
}

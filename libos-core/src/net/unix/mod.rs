//! Unix sockets, like Linux's `net/unix/af_unix.c`. They are wholly the kernel's, so one of the
//! host's can never be reached.

mod datagram;
mod garbage;
mod names;
pub mod saved;
mod stream;

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use zerocopy::IntoBytes;

use self::datagram::Datagram;
pub use self::datagram::UnixQueue;
pub use self::garbage::{InFlight, MAX_FILES, ScmRights};
pub use self::names::Names;
use self::stream::Stream;
use super::{AncillaryData, Protocol, Socket};
use crate::abi::net::option::{SO_PEERCRED, SO_PEERGROUPS, SO_SNDBUF};
use crate::abi::net::{Address, Family, OptionName, Sender, SocketKind, UnixName};
use crate::abi::{Errno, Result};
use crate::process::{Credentials, Pid, Task};
use crate::wait::WaitQueue;

/// The kind of socket that these arguments of `socket` ask for.
pub fn kind(kind: SocketKind, protocol: u32) -> Result<SocketKind> {
    if protocol != 0 && protocol != Family::UNIX.0.into() {
        return Err(Errno::PROTONOSUPPORT);
    }
    Ok(if kind == SocketKind::Raw { SocketKind::Datagram } else { kind })
}

pub fn create(kind: SocketKind, queue: &WaitQueue) -> Box<dyn Protocol> {
    match kind {
        SocketKind::Datagram => Box::new(Datagram::new(queue)),
        _ => Box::new(Stream::default()),
    }
}

pub fn pair(task: &Task, kind: SocketKind, queues: &[WaitQueue; 2]) -> [Box<dyn Protocol>; 2] {
    match kind {
        SocketKind::Datagram => Datagram::pair(task, queues).map(|end| Box::new(end) as _),
        _ => Stream::pair(task, queues).map(|end| Box::new(end) as _),
    }
}

/// Who made a socket listen, connected it, or made it as one of a pair.
#[derive(Clone)]
struct Identity {
    pid: Pid,
    credentials: Arc<Credentials>,
}

impl Identity {
    fn of(task: &Task) -> Self {
        Self { pid: task.process.pid, credentials: task.credentials() }
    }

    /// The options by which a socket asks about this peer.
    fn option(&self, name: OptionName) -> Option<Vec<u8>> {
        let Credentials { uid, gid, groups, .. } = &*self.credentials;
        let sender = Sender { pid: self.pid, uid: uid.effective, gid: gid.effective };
        match name {
            SO_PEERCRED => Some(sender.as_bytes().into()),
            SO_PEERGROUPS => Some(groups.as_bytes().into()),
            _ => None,
        }
    }
}

/// Completes the ancillary data of a message from the socket called `name`.
fn stamp(task: &Task, ancillary: &AncillaryData, name: UnixName) -> AncillaryData {
    let who = task.credentials();
    let own = Sender { pid: task.process.pid, uid: who.uid.real, gid: who.gid.real };
    let from = (name != UnixName::Unnamed).then_some(Address::Unix(name));
    AncillaryData { from, sender: ancillary.sender.or(Some(own)), ..ancillary.clone() }
}

/// Refuses a message that could never fit the sender's buffer.
fn check_length(socket: &Socket, length: usize) -> Result {
    const OVERHEAD: usize = 32;
    if length + OVERHEAD > socket.number(SO_SNDBUF) as usize { Err(Errno::MSGSIZE) } else { Ok(()) }
}

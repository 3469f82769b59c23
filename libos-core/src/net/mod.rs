//! Sockets, like Linux's `net/socket.c`.
//!
//! A [`Socket`] does what all kinds have in common: options, waiting and timeouts. Its [`Protocol`]
//! does the rest. Unix sockets and the private loopback are wholly the kernel's, and are built of
//! the same parts: a [`connection`] and a [`backlog`], or a [`datagram_queue`], each of which keeps
//! what has arrived in a [`receive_queue`]. Only [`inet`] and [`inherited`] reach the host.
//!
//! Locks are taken in this order, and what may hold a file is dropped under none of them:
//!
//! 1. `InFlight::state`
//! 2. `Tcp::state`, `Udp::state`, `Stream::state` or `Datagram::claim`
//! 3. `Names::table` or `Ports::table`
//! 4. `Backlog::state`
//! 5. `Connection::sides` or `DatagramQueue::state`
//! 6. `Socket::options`

mod backlog;
mod connection;
pub mod control;
mod datagram_queue;
mod inet;
mod inherited;
pub mod interfaces;
mod netlink;
mod options;
mod protocol;
mod receive_queue;
pub mod saved;
mod socket;
mod unix;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicU32;

use linux_raw_sys::net as linux;

pub use self::inet::{EPHEMERAL, hand_over};
pub use self::inherited::inherit;
pub use self::options::{DEFAULT_BUFFER, MAX_BUFFER};
pub use self::protocol::{AncillaryData, Incoming, Outgoing, Protocol};
pub use self::socket::Socket;
use crate::abi::net::{Family, SocketKind};
use crate::abi::{Errno, Result};
use crate::process::Task;
use crate::wait::WaitQueue;

/// `/proc/sys/net/core/somaxconn`
pub const MAX_BACKLOG: u32 = 4096;

/// What the sockets of one sandbox share, like Linux's `struct net`.
#[derive(Default)]
pub struct Network {
    names: Arc<unix::Names>,
    in_flight: Arc<unix::InFlight>,
    /// Notified when any Unix listener or datagram queue stops being full, which is rare. One who
    /// waits for room thus need not keep track of whose it is.
    room: WaitQueue,
    tcp: Arc<inet::Ports<inet::Listener>>,
    udp: Arc<inet::Ports<inet::UdpQueue>>,
    last_netlink_port: AtomicU32,
}

/// `socket(2)`
pub fn create(task: &Task, family: Family, kind: SocketKind, protocol: u32) -> Result<Socket> {
    const TCP: u32 = linux::IPPROTO_TCP as u32;
    const UDP: u32 = linux::IPPROTO_UDP as u32;
    let queue = WaitQueue::default();
    let mut kind = kind;
    let protocol: Box<dyn Protocol> = match family {
        Family::UNIX => {
            kind = unix::kind(kind, protocol)?;
            unix::create(kind, &queue)
        }
        Family::IPV4 | Family::IPV6 => match (kind, protocol) {
            (SocketKind::Stream, 0 | TCP) => Box::new(inet::Tcp::default()),
            (SocketKind::Datagram, 0 | UDP) => Box::new(inet::Udp::new(&queue)),
            (SocketKind::Raw, 1..) => return Err(Errno::PERM),
            (SocketKind::Packets, 0) => return Err(Errno::SOCKTNOSUPPORT),
            _ => return Err(Errno::PROTONOSUPPORT),
        },
        Family::NETLINK => Box::new(netlink::Netlink::new(kind, protocol, &queue)?),
        _ => return Err(Errno::AFNOSUPPORT),
    };
    Ok(Socket::new(task, family, kind, queue, protocol))
}

/// `socketpair(2)`
pub fn pair(task: &Task, family: Family, kind: SocketKind, protocol: u32) -> Result<[Socket; 2]> {
    if family != Family::UNIX {
        return create(task, family, kind, protocol).and(Err(Errno::OPNOTSUPP));
    }
    let kind = unix::kind(kind, protocol)?;
    let queues = [WaitQueue::default(), WaitQueue::default()];
    let [first, second] = unix::pair(task, kind, &queues);
    let [one, other] = queues;
    Ok([
        Socket::new(task, family, kind, one, first),
        Socket::new(task, family, kind, other, second),
    ])
}

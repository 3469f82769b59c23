//! rtnetlink: as much of `NETLINK_ROUTE` as it takes to list the [`interfaces`] and their
//! addresses.
//!
//! They never change, so a socket that joins a group rightly receives nothing.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::netlink as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::datagram_queue::DatagramQueue;
use super::interfaces::{self, Interface, QUEUE_LENGTH};
use super::{AncillaryData, Incoming, Outgoing, Protocol, Socket};
use crate::abi::net::option::{SO_RCVBUF, SO_SNDBUF};
use crate::abi::net::{Address, Family, Measure, MessageFlags, SocketKind};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::process::Task;
use crate::wait::WaitQueue;

const ALIGNMENT: usize = 4;
const KERNEL: Address = Address::Netlink(0);

const GET_LINK: u16 = linux::RTM_GETLINK as u16;
const GET_ADDRESS: u16 = linux::RTM_GETADDR as u16;
const GET_ROUTE: u16 = linux::RTM_GETROUTE as u16;

/// `struct nlmsghdr`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    length: u32,
    kind: u16,
    flags: u16,
    sequence: u32,
    port: u32,
}

/// The queue's protocol state is the socket's port ID, or 0 until it has one.
pub struct Netlink(pub(super) DatagramQueue<u32>);

impl Netlink {
    pub fn new(kind: SocketKind, protocol: u32, queue: &WaitQueue) -> Result<Self> {
        match (kind, protocol) {
            (SocketKind::Stream | SocketKind::Packets, _) => Err(Errno::SOCKTNOSUPPORT),
            (_, linux::NETLINK_ROUTE) => Ok(Self(DatagramQueue::new(queue))),
            _ => Err(Errno::PROTONOSUPPORT),
        }
    }

    /// The socket's port ID. If it has none it gets `requested`, or if that is 0, a new one.
    fn port(&self, socket: &Socket, requested: u32) -> u32 {
        let port = &mut self.0.lock().protocol_state;
        if *port == 0 {
            let fresh = || socket.network.last_netlink_port.fetch_add(1, Relaxed) | 1 << 31;
            *port = if requested == 0 { fresh() } else { requested };
        }
        *port
    }

    /// Leaves one datagram of replies to `request`, each given as its kind and its body.
    fn reply(&self, socket: &Socket, request: Header, replies: &[(u32, Vec<u8>)]) {
        let port = self.port(socket, 0);
        let mut datagram = Vec::new();
        for &(kind, ref body) in replies {
            let length = (size_of::<Header>() + body.len()) as u32;
            let flags = if kind == linux::NLMSG_ERROR { 0 } else { linux::NLM_F_MULTI as u16 };
            datagram
                .extend(Header { length, kind: kind as u16, flags, port, ..request }.as_bytes());
            datagram.extend(body);
        }
        self.post(socket, &datagram);
    }

    fn serve(&self, task: &Task, socket: &Socket, request: Header, body: &[u8]) {
        let is_dump = u32::from(request.flags) & linux::NLM_F_DUMP != 0;
        let family = Family(body.first().map_or(0, |&family| family.into()));
        let all = interfaces::all(task).iter();
        let listing: Vec<_> = match request.kind {
            GET_LINK if is_dump => all.map(link).collect(),
            GET_ADDRESS if is_dump => all.flat_map(|it| addresses(it, family)).collect(),
            GET_ROUTE if is_dump => Vec::new(),
            _ => {
                let error = -i32::from(Errno::OPNOTSUPP.raw());
                let body = [error.as_bytes(), request.as_bytes()].concat();
                return self.reply(socket, request, &[(linux::NLMSG_ERROR, body)]);
            }
        };
        self.reply(socket, request, &listing);
        self.reply(socket, request, &[(linux::NLMSG_DONE, 0i32.as_bytes().into())]);
    }
}

/// A `struct rtattr` and its data.
fn attribute(kind: u16, data: &[u8]) -> Vec<u8> {
    let mut bytes = [[4 + data.len() as u16, kind].as_bytes(), data].concat();
    bytes.resize(bytes.len().next_multiple_of(ALIGNMENT), 0);
    bytes
}

fn label(kind: u16, interface: &Interface) -> Vec<u8> {
    attribute(kind, &[interface.name.as_bytes(), &[0]].concat())
}

/// A `struct ifinfomsg` and its attributes.
fn link(interface: &Interface) -> (u32, Vec<u8>) {
    let parts = [
        [Family::NONE.0, interface.hardware].as_bytes().into(),
        [interface.index, interface.flags, 0].as_bytes().into(),
        label(linux::IFLA_IFNAME as u16, interface),
        attribute(linux::IFLA_MTU as u16, interface.mtu.as_bytes()),
        attribute(linux::IFLA_TXQLEN as u16, QUEUE_LENGTH.as_bytes()),
        attribute(linux::IFLA_ADDRESS as u16, &[0; 6]),
        attribute(linux::IFLA_BROADCAST as u16, &[0; 6]),
    ];
    (linux::RTM_NEWLINK as u32, parts.concat())
}

/// A `struct ifaddrmsg` and its attributes, for each address of the `wanted` family.
fn addresses(interface: &Interface, wanted: Family) -> impl Iterator<Item = (u32, Vec<u8>)> {
    let Interface { index, ipv4, ipv6, .. } = *interface;
    let scope = match ipv4.0.is_loopback() {
        true => linux::rt_scope_t::RT_SCOPE_HOST,
        false => linux::rt_scope_t::RT_SCOPE_UNIVERSE,
    };
    let describe = |family: Family, prefix, octets: &[u8]| {
        let head = [family.0 as u8, prefix, linux::IFA_F_PERMANENT as u8, scope as u8];
        [&head, index.as_bytes(), &attribute(linux::IFA_ADDRESS as u16, octets)].concat()
    };
    let of_ipv4 = [
        describe(Family::IPV4, ipv4.1, &ipv4.0.octets()),
        attribute(linux::IFA_LOCAL as u16, &ipv4.0.octets()),
        label(linux::IFA_LABEL as u16, interface),
    ];
    let of_ipv6 = describe(Family::IPV6, ipv6.1, &ipv6.0.octets());
    [(Family::IPV4, of_ipv4.concat()), (Family::IPV6, of_ipv6)]
        .into_iter()
        .filter(move |(family, _)| wanted == *family || wanted == Family::NONE)
        .map(|(_, body)| (linux::RTM_NEWADDR as u32, body))
}

/// The port ID in a `struct sockaddr_nl`.
fn parse(address: &[u8]) -> Result<u32> {
    match <[u32; 3]>::read_from_prefix(address) {
        Ok(([_, port, _], _)) if Family::of(address)? == Family::NETLINK => Ok(port),
        _ => Err(Errno::INVAL),
    }
}

/// Only the kernel can be spoken to.
fn check_peer(address: &[u8]) -> Result {
    if parse(address)? == 0 { Ok(()) } else { Err(Errno::PERM) }
}

impl Protocol for Netlink {
    fn post(&self, socket: &Socket, message: &[u8]) {
        let capacity = socket.number(SO_RCVBUF) as usize;
        let ancillary = AncillaryData { from: Some(KERNEL), ..AncillaryData::default() };
        let mut contents = self.0.lock();
        if contents.receive_queue.cost() >= capacity {
            contents.error = Some(Errno::NOBUFS);
        } else if !message.is_empty() {
            contents.error = contents
                .receive_queue
                .push_message(&mut message.into(), ancillary)
                .err()
                .or(contents.error);
        }
        drop(contents);
        socket.queue.notify(Events::READABLE);
    }

    fn bind(&self, _: &Task, socket: &Socket, address: &[u8]) -> Result {
        let requested = parse(address)?;
        if self.port(socket, requested) == requested || requested == 0 {
            Ok(())
        } else {
            Err(Errno::INVAL)
        }
    }

    fn connect(&self, _: &Task, socket: &Socket, address: &[u8], _: bool) -> Result {
        check_peer(address).map(|()| _ = self.port(socket, 0))
    }

    fn local_address(&self, _: &Socket) -> Result<Address> {
        Ok(Address::Netlink(self.0.lock().protocol_state))
    }

    fn peer_address(&self) -> Result<Address> {
        Ok(KERNEL)
    }

    fn send(
        &self,
        task: &Task,
        socket: &Socket,
        from: &mut Source<'_>,
        message: &Outgoing<'_>,
    ) -> Result<usize> {
        message.to.map_or(Ok(()), check_peer)?;
        if from.remaining() > socket.number(SO_SNDBUF) as usize {
            return Err(Errno::MSGSIZE);
        }
        let bytes = from.read_to_vec(usize::MAX)?;
        let mut rest = &bytes[..];
        while let Ok((request, _)) = Header::read_from_prefix(rest) {
            let length = request.length as usize;
            let Some(body) = rest.get(size_of::<Header>()..length) else { break };
            if u32::from(request.flags) & linux::NLM_F_REQUEST != 0 {
                self.serve(task, socket, request, body);
            }
            rest = rest.get(length.next_multiple_of(ALIGNMENT)..).unwrap_or_default();
        }
        Ok(bytes.len())
    }

    fn receive(
        &self,
        _: &Task,
        _: &Socket,
        into: &mut Sink<'_>,
        flags: MessageFlags,
    ) -> Result<Incoming> {
        self.0.receive(into, flags)
    }

    fn ready(&self, _: &Socket) -> Events {
        self.0.ready() | Events::WRITABLE
    }

    fn take_error(&self) -> Option<Errno> {
        self.0.lock().error.take()
    }

    fn measure(&self, _: Measure) -> Result<usize> {
        Err(Errno::NOTTY)
    }

    fn release(&self, _: &Socket) {
        self.0.close();
    }
}

//! TCP and UDP sockets, like Linux's `net/ipv4/af_inet.c`.
//!
//! Whether a socket is private or the host's is decided when it is bound or connected. Every bound
//! socket has its place among the sandbox's own [`ports`], where other guests reach it with no host
//! call. One that the [`rules`] let the outside reach, or that reaches out itself, has a host
//! socket as well.
//!
//! An IPv4 address is never held in its mapped form, whatever the family of the socket.

mod activation;
mod ports;
mod resolver;
mod rules;
pub mod saved;
mod tcp;
mod udp;

use alloc::sync::Arc;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

pub use self::activation::hand_over;
use self::ports::{Binding, Request};
pub use self::ports::{EPHEMERAL, Ports};
pub use self::tcp::{Listener, Tcp};
pub use self::udp::{Udp, UdpQueue};
use super::Socket;
use crate::abi::net::option::{IPV6_V6ONLY, SO_REUSEADDR, SO_REUSEPORT};
use crate::abi::net::{Family, SocketKind, Transport, parse_inet};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, Purpose, SocketPlan, host_io};
use crate::policy::Usage;
use crate::process::Task;

/// A host socket, and the address that it has there.
type HostSocket = (Arc<Handle>, SocketAddr);

/// The outcome of `bind`.
struct Bound<T> {
    binding: Binding<T>,
    /// If the rules let the outside reach the socket.
    host: Option<HostSocket>,
    /// The host socket is the caller's. If it is for TCP, it listens already.
    is_inherited: bool,
}

fn loopback_like(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() }
}

/// The address from which a socket that is bound to `local` reaches `peer`, in the sandbox.
fn source(local: SocketAddr, peer: SocketAddr) -> SocketAddr {
    match (local.ip().is_unspecified(), peer.ip().is_loopback()) {
        (false, _) => local,
        (true, true) => (loopback_like(peer.ip()), local.port()).into(),
        (true, false) => (peer.ip(), local.port()).into(),
    }
}

impl Socket {
    fn takes_ipv4(&self) -> bool {
        self.family == Family::IPV4 || !self.is_set(IPV6_V6ONLY)
    }

    /// Reads an address to connect or send to.
    fn parse_peer(&self, address: &[u8]) -> Result<SocketAddr> {
        let mut peer = parse_inet(address)?;
        let family = Family::of(address)?;
        // Of all sockets, only those for UDP over IPv6 take another family's addresses.
        if family != self.family && (family, self.kind) != (Family::IPV4, SocketKind::Datagram) {
            return Err(if family == Family::IPV4 { Errno::INVAL } else { Errno::AFNOSUPPORT });
        }
        if peer.is_ipv4() && !self.takes_ipv4() {
            return Err(Errno::NETUNREACH);
        }
        if peer.ip().is_unspecified() {
            peer.set_ip(loopback_like(peer.ip()));
        }
        Ok(peer)
    }

    /// Reads an address to bind to.
    fn parse_local(&self, address: &[u8]) -> Result<SocketAddr> {
        let local = parse_inet(address)?;
        match (self.family, Family::of(address)?) {
            (Family::IPV4, Family::IPV6) => Err(Errno::AFNOSUPPORT),
            (Family::IPV6, Family::IPV4) => Err(Errno::INVAL),
            _ if local.is_ipv4() && !self.takes_ipv4() => Err(Errno::INVAL),
            _ => Ok(local),
        }
    }

    fn request(&self, address: SocketAddr) -> Request {
        let shares_address = self.is_set(SO_REUSEADDR);
        Request {
            address,
            takes_ipv4: self.takes_ipv4(),
            shares_idle: shares_address,
            shares_always: self.is_set(SO_REUSEPORT)
                || shares_address && self.kind == SocketKind::Datagram,
            yields: self.handed.is_some(),
        }
    }

    /// Takes `address` in the sandbox alone.
    fn bind_privately<T>(&self, ports: &Arc<Ports<T>>, address: SocketAddr) -> Result<Binding<T>> {
        ports.bind(self.request(address))
    }

    /// Takes `address` in the sandbox, and on the host too as far as the rules allow.
    fn bind_inet<T>(
        &self,
        task: &Task,
        ports: &Arc<Ports<T>>,
        mut address: SocketAddr,
    ) -> Result<Bound<T>> {
        if let Some(bound) = self.bind_inherited(task, ports, address)? {
            return Ok(bound);
        }
        let exposed = rules::exposure(task, address, self.takes_ipv4())?;
        let host = exposed.map(|local| self.open_host(Some(local), Purpose::Bind)).transpose()?;
        task.kernel.note(|| exposed.map(Usage::Listen));
        host.as_ref().inspect(|(_, local)| address.set_port(local.port()));
        Ok(Bound { binding: self.bind_privately(ports, address)?, host, is_inherited: false })
    }

    fn transport(&self) -> Transport {
        if self.kind == SocketKind::Stream { Transport::Tcp } else { Transport::Udp }
    }

    fn open_host(&self, local: Option<SocketAddr>, purpose: Purpose) -> Result<HostSocket> {
        let (transport, options) = (self.transport(), self.options.lock().for_host());
        // The host may act before it finds that the socket has no room, so that is tried first.
        drop(host_io().create_set()?);
        let plan = SocketPlan { family: self.family, transport, options, local, purpose };
        host_io().open_socket(plan).map(|(handle, local)| (Arc::new(handle), local))
    }
}

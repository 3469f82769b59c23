//! The sandbox's host sockets. Whatever involves an address is done here, under the policy's rules.
//!
//! A socket has its addresses before the sandbox gets it, and the sandbox has no call that could
//! change them. Every socket is non-blocking, and none lingers when closed.

mod hearing;
mod names;

use std::collections::HashSet;
use std::mem;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use libos_core::abi::net::option::IPV6_V6ONLY;
use libos_core::abi::net::option::{SO_REUSEADDR, SO_REUSEPORT};
use libos_core::abi::net::{Family, OptionName, canonical};
use libos_core::pal::{Purpose, SETTABLE_OPTIONS, SocketPlan, Transport};
use libos_core::policy::network::Network;
use native_pal::protocol::{Answer, NetworkRequest, SocketRequest};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, ipproto, sockopt,
};

use self::names::Names;
use super::Responder;
use crate::launch::checked;

/// At least this many of the latest senders can be answered, and at most twice as many.
const REMEMBERED_SENDERS: usize = 1 << 15;

pub struct Sockets {
    rules: Network,
    names: Names,
    /// Each address that listens for UDP, with each that has written to it. The newer set is first.
    senders: [HashSet<(SocketAddr, SocketAddr)>; 2],
}

impl Sockets {
    pub fn new(rules: &Network) -> Self {
        Self { names: Names::new(rules.names()), rules: rules.clone(), senders: Default::default() }
    }

    pub fn serve(
        &mut self,
        request: NetworkRequest,
        socket: Option<OwnedFd>,
        responder: Responder,
    ) {
        match (request, socket) {
            (NetworkRequest::Open(plan), _) => match self.open(&plan) {
                Ok((socket, local)) => responder.pass(Answer::Address(local), socket.as_fd()),
                Err(error) => responder.answer(Err(error)),
            },
            (NetworkRequest::Resolve(name), _) => self.names.resolve(&name, responder),
            (NetworkRequest::Use(request), Some(socket)) => {
                responder.answer(self.act_on(&socket, request));
            }
            (NetworkRequest::Use(_), None) => responder.answer(Err(Errno::BADF)),
        }
    }

    fn may_listen(&self, local: SocketAddr) -> bool {
        self.rules.allows_listen(local, |name, ip| self.names.stands_for(name, ip))
    }

    fn may_connect(&self, peer: SocketAddr) -> bool {
        self.rules.allows_connect(peer, |name, ip| self.names.stands_for(name, ip))
    }

    fn open(&self, plan: &SocketPlan) -> Result<(OwnedFd, SocketAddr)> {
        let is_allowed = match plan.purpose {
            Purpose::Connect(peer) => self.may_connect(peer),
            Purpose::Listen { .. } => plan.local.is_some(),
            Purpose::Bind => plan.local.is_some() || plan.transport == Transport::Udp,
        };
        if !is_allowed || plan.local.is_some_and(|local| !self.may_listen(local)) {
            return Err(Errno::ACCESS);
        }
        match self.carry_out(plan) {
            Err(Errno::AFNOSUPPORT) if plan.family == Family::IPV6 => {
                self.carry_out(&in_ipv4(plan)?)
            }
            outcome => outcome,
        }
    }

    fn carry_out(&self, plan: &SocketPlan) -> Result<(OwnedFd, SocketAddr)> {
        let socket = create(plan)?;
        if let Some(local) = plan.local {
            net::bind(&socket, &plan.family.spell(local))?;
        }
        match plan.purpose {
            Purpose::Bind if plan.local.is_none() => {
                hearing::limit(&socket, &self.rules, &self.names)?;
                net::bind(&socket, &plan.family.spell(plan.family.wildcard()))?;
            }
            Purpose::Bind => {}
            Purpose::Listen { backlog } => net::listen(&socket, backlog as i32)?,
            Purpose::Connect(peer) => {
                match net::connect(&socket, &destination(plan.family, peer)) {
                    Ok(()) | Err(Errno::INPROGRESS) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        local_address(&socket).map(|local| (socket, local))
    }

    fn act_on(&mut self, socket: &OwnedFd, request: SocketRequest) -> Result<Answer> {
        let local = local_address(socket)?;
        match request {
            SocketRequest::LocalAddress => return Ok(Answer::Address(local)),
            SocketRequest::ResetOnClose => sockopt::set_socket_linger(socket, Some(Duration::ZERO)),
            // Given an address, any other kind of socket might connect to it, or ignore it.
            _ if sockopt::socket_protocol(socket)? != Some(ipproto::UDP) => Err(Errno::PROTOTYPE),
            SocketRequest::NoteSender => self.note_sender(socket, local),
            SocketRequest::SendTo { datagram, peer } => self.send(socket, local, &datagram, peer),
        }
        .map(|()| Answer::Done)
    }

    fn note_sender(&mut self, socket: &OwnedFd, local: SocketAddr) -> Result<()> {
        if !self.may_listen(local) {
            return Err(Errno::ACCESS);
        }
        let (_, _, sender) =
            net::recvfrom(socket, &mut [0; 0], RecvFlags::PEEK | RecvFlags::DONTWAIT)?;
        let sender = SocketAddr::try_from(sender.ok_or(Errno::AGAIN)?)?;
        let [newer, older] = &mut self.senders;
        if newer.len() == REMEMBERED_SENDERS {
            *older = mem::take(newer);
        }
        newer.insert((local, canonical(sender)));
        Ok(())
    }

    fn send(
        &self,
        socket: &OwnedFd,
        local: SocketAddr,
        bytes: &[u8],
        peer: SocketAddr,
    ) -> Result<()> {
        let is_answer = self.senders.iter().any(|set| set.contains(&(local, peer)));
        if !is_answer && !self.may_connect(peer) {
            return Err(Errno::ACCESS);
        }
        hearing::refresh(socket, &self.rules, &self.names)?;
        let peer = destination(Family(sockopt::socket_domain(socket)?.as_raw()), peer);
        net::sendto(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL, &peer).map(drop)
    }
}

/// The part of a plan for IPv6 that a host without it can serve. A guest always finds IPv6, and
/// some, such as Java, then use it for IPv4 addresses too.
fn in_ipv4(plan: &SocketPlan) -> Result<SocketPlan> {
    let mut plan = SocketPlan { family: Family::IPV4, ..plan.clone() };
    if plan.options.contains(&(IPV6_V6ONLY, 1)) {
        return Err(Errno::AFNOSUPPORT);
    }
    plan.options.retain(|(name, _)| name.level != IPV6_V6ONLY.level);
    if let Some(local) = plan.local.as_mut().filter(|local| local.ip().is_unspecified()) {
        local.set_ip(Ipv4Addr::UNSPECIFIED.into());
    }
    Ok(plan)
}

/// A socket with the plan's kind and options, and no address yet.
fn create(plan: &SocketPlan) -> Result<OwnedFd> {
    let family = match plan.family {
        Family::IPV4 => AddressFamily::INET,
        Family::IPV6 => AddressFamily::INET6,
        _ => return Err(Errno::AFNOSUPPORT),
    };
    let kind = match plan.transport {
        Transport::Tcp => SocketType::STREAM,
        Transport::Udp => SocketType::DGRAM,
    };
    let socket =
        net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    for (name, value) in &plan.options {
        if !SETTABLE_OPTIONS.contains(name) {
            return Err(Errno::NOPROTOOPT);
        }
        // The host would take that as leave to choose a port which another program has.
        if plan.local.is_none() && [SO_REUSEADDR, SO_REUSEPORT].contains(name) {
            continue;
        }
        // SAFETY: each of these options is an integer.
        unsafe { set_option(&socket, *name, value) }?;
    }
    Ok(socket)
}

/// # Safety
/// `T` is the option's type, and any pointer in `value` is valid.
unsafe fn set_option<T>(socket: &OwnedFd, name: OptionName, value: &T) -> Result<()> {
    let (level, number, size) = (name.level as i32, name.number as i32, size_of::<T>() as u32);
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: the caller vouches for the value.
    checked(unsafe { libc::setsockopt(socket.as_raw_fd(), level, number, value, size) })
}

/// `EAFNOSUPPORT` for any but an Internet socket.
fn local_address(socket: &OwnedFd) -> Result<SocketAddr> {
    Ok(canonical(net::getsockname(socket)?.try_into()?))
}

/// `peer` as the rules have read it. Linux would take the unspecified address for the socket's own.
fn destination(family: Family, peer: SocketAddr) -> SocketAddr {
    family.spell(match canonical(peer) {
        peer if !peer.ip().is_unspecified() => peer,
        SocketAddr::V4(peer) => (Ipv4Addr::LOCALHOST, peer.port()).into(),
        SocketAddr::V6(peer) => (Ipv6Addr::LOCALHOST, peer.port()).into(),
    })
}

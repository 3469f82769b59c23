//! Host sockets and name resolution: `socket`, `bind`, `listen`, `connect` and `getaddrinfo`. No
//! network rule is applied here.
//!
//! Every socket is non-blocking, and none lingers when closed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libos_base::abi::net::option::{IPV6_V6ONLY, SO_REUSEADDR, SO_REUSEPORT};
use libos_base::abi::net::{Family, OptionName, Transport, canonical};
use libos_base::pal::{Purpose, Resolved, SETTABLE_OPTIONS, SocketPlan};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType, sockopt};

pub use crate::address::local_address;
use crate::{activation, checked};

/// The most current addresses that are kept for a name, and the most former ones.
const MAX_ADDRESSES: usize = 32;

type Prepare<'a> = &'a dyn Fn(BorrowedFd<'_>) -> Result<()>;

/// Returns the socket and its address. A UDP client goes to `prepare_client` before it has a port.
pub fn open(plan: &SocketPlan, prepare_client: Prepare<'_>) -> Result<(OwnedFd, SocketAddr)> {
    match open_as_planned(plan, prepare_client) {
        Err(Errno::AFNOSUPPORT) if plan.family == Family::IPV6 => {
            open_as_planned(&in_ipv4(plan)?, prepare_client)
        }
        outcome => outcome,
    }
}

fn open_as_planned(
    plan: &SocketPlan,
    prepare_client: Prepare<'_>,
) -> Result<(OwnedFd, SocketAddr)> {
    let socket = match plan.purpose {
        Purpose::Inherit { index } => adopt(plan, index)?,
        _ => {
            let socket = create(plan)?;
            plan.local.map(|local| net::bind(&socket, &plan.family.spell(local))).transpose()?;
            socket
        }
    };
    match plan.purpose {
        Purpose::Bind if plan.local.is_none() => {
            prepare_client(socket.as_fd())?;
            net::bind(&socket, &plan.family.spell(plan.family.wildcard()))?;
        }
        Purpose::Bind | Purpose::Inherit { .. } => {}
        Purpose::Listen { backlog } => net::listen(&socket, backlog as i32)?,
        Purpose::Connect(peer) => match net::connect(&socket, &destination(plan.family, peer)) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error),
        },
    }
    local_address(&socket).map(|local| (socket, local))
}

/// Sends one datagram, without waiting.
pub fn send_to(socket: BorrowedFd<'_>, bytes: &[u8], peer: SocketAddr) -> Result<()> {
    let peer = destination(Family(sockopt::socket_domain(socket)?.as_raw()), peer);
    net::sendto(socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL, &peer).map(drop)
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

/// An inherited socket, with those of the plan's options that it can still take.
fn adopt(plan: &SocketPlan, index: u32) -> Result<OwnedFd> {
    let socket = activation::copy(index)?;
    let is_in_time = |name| ![SO_REUSEADDR, SO_REUSEPORT].contains(name);
    for (name, value) in &plan.options {
        if SETTABLE_OPTIONS.contains(name) && is_in_time(name) {
            // SAFETY: each of these options is an integer.
            let _ = unsafe { set_option(&socket, *name, value) };
        }
    }
    Ok(socket)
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
        // With these set, the host could choose a port that another program is using.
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
pub unsafe fn set_option<T>(socket: impl AsFd, name: OptionName, value: &T) -> Result<()> {
    let (level, number, size) = (name.level as i32, name.number as i32, size_of::<T>() as u32);
    let value = std::ptr::from_ref(value).cast();
    // SAFETY: the caller vouches for the value.
    checked(unsafe { libc::setsockopt(socket.as_fd().as_raw_fd(), level, number, value, size) })
}

/// `peer` as the rules have read it. Linux would take the unspecified address for the socket's own.
fn destination(family: Family, peer: SocketAddr) -> SocketAddr {
    family.spell(match canonical(peer) {
        peer if !peer.ip().is_unspecified() => peer,
        SocketAddr::V4(peer) => (Ipv4Addr::LOCALHOST, peer.port()).into(),
        SocketAddr::V6(peer) => (Ipv6Addr::LOCALHOST, peer.port()).into(),
    })
}

/// Asks the host's resolver, which may take long. A name that it cannot find has no addresses.
pub fn look_up(name: &str) -> impl Iterator<Item = IpAddr> + use<> {
    (name, 0).to_socket_addrs().into_iter().flatten().map(|address| address.ip().to_canonical())
}

/// Records the outcome of a look-up.
pub fn learn(known: &mut Resolved, found: impl Iterator<Item = IpAddr>) {
    let Resolved { current, former } = known;
    former.splice(..0, current.drain(..));
    // Blocklists answer with the unspecified address, which in a rule would mean far more.
    for ip in found.filter(|ip| !ip.is_unspecified()).take(MAX_ADDRESSES) {
        if !current.contains(&ip) {
            current.push(ip);
        }
    }
    former.retain(|ip| !current.contains(ip));
    former.truncate(MAX_ADDRESSES);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip(last: u8) -> IpAddr {
        [192, 0, 2, last].into()
    }

    #[test]
    fn a_name_keeps_its_latest_former_addresses() {
        let mut known = Resolved::default();
        (1..=40)
            .for_each(|last| learn(&mut known, [ip(last), ip(last), [0; 4].into()].into_iter()));
        assert_eq!(known.current, [ip(40)]);
        assert_eq!(known.former, (8..40).rev().map(ip).collect::<Vec<_>>());
    }
}

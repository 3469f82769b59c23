//! Sockets: their kinds, addresses, messages and options.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use linux_raw_sys::net as linux;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Errno, Result};

/// The size of `struct sockaddr_storage`.
pub const MAX_ADDRESS: usize = 128;
/// The size of `struct sockaddr_un`.
const MAX_UNIX_ADDRESS: usize = 110;

/// `IPPROTO_TCP` or `IPPROTO_UDP`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Transport {
    Tcp,
    Udp,
}

/// `AF_*`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Family(pub u16);

impl Family {
    pub const NONE: Self = Self(linux::AF_UNSPEC as u16);
    pub const UNIX: Self = Self(linux::AF_UNIX as u16);
    pub const IPV4: Self = Self(linux::AF_INET as u16);
    pub const IPV6: Self = Self(linux::AF_INET6 as u16);
    pub const NETLINK: Self = Self(linux::AF_NETLINK as u16);

    /// The family of a `struct sockaddr`.
    pub fn of(address: &[u8]) -> Result<Self> {
        Ok(Self(u16::from_ne_bytes(field(address, 0)?)))
    }

    /// The address that stands for all of a host's, with no port.
    pub fn wildcard(self) -> SocketAddr {
        match self {
            Self::IPV6 => (Ipv6Addr::UNSPECIFIED, 0).into(),
            _ => (Ipv4Addr::UNSPECIFIED, 0).into(),
        }
    }

    /// `address` as a socket of this family spells it: an IPv6 socket maps IPv4 addresses.
    pub fn spell(self, address: SocketAddr) -> SocketAddr {
        match (self, address) {
            (Self::IPV6, SocketAddr::V4(v4)) => (v4.ip().to_ipv6_mapped(), v4.port()).into(),
            _ => address,
        }
    }
}

/// `SOCK_*`
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub enum SocketKind {
    Stream = linux::SOCK_STREAM,
    Datagram = linux::SOCK_DGRAM,
    Raw = linux::SOCK_RAW,
    Packets = linux::SOCK_SEQPACKET,
}

impl TryFrom<u32> for SocketKind {
    type Error = Errno;

    fn try_from(number: u32) -> Result<Self> {
        match number {
            linux::SOCK_STREAM => Ok(Self::Stream),
            linux::SOCK_DGRAM => Ok(Self::Datagram),
            linux::SOCK_RAW => Ok(Self::Raw),
            linux::SOCK_SEQPACKET => Ok(Self::Packets),
            0..=10 => Err(Errno::SOCKTNOSUPPORT),
            _ => Err(Errno::INVAL),
        }
    }
}

bitflags::bitflags! {
    /// `MSG_*`
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct MessageFlags: u32 {
        const OOB = linux::MSG_OOB;
        const PEEK = linux::MSG_PEEK;
        const CTRUNC = linux::MSG_CTRUNC;
        const TRUNC = linux::MSG_TRUNC;
        const DONTWAIT = linux::MSG_DONTWAIT;
        const WAITALL = linux::MSG_WAITALL;
        const ERRQUEUE = linux::MSG_ERRQUEUE;
        const NOSIGNAL = linux::MSG_NOSIGNAL;
        const MORE = linux::MSG_MORE;
        const WAITFORONE = 0x1_0000;
        const FASTOPEN = 0x2000_0000;
        const CMSG_CLOEXEC = linux::MSG_CMSG_CLOEXEC;
    }

    /// The directions that `shutdown` ends. Each value is one more than its `SHUT_*`.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Shutdown: u32 {
        const READ = 1;
        const WRITE = 2;
    }
}

/// A question about what a socket has queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    /// `FIONREAD`
    Unread,
    /// `SIOCOUTQ`
    Unsent,
    /// `SIOCATMARK`: 1 if the next byte is the urgent one.
    AtMark,
}

/// What a Unix socket is called.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum UnixName {
    #[default]
    Unnamed,
    Path(Arc<[u8]>),
    /// Without the zero byte that marks it.
    Abstract(Arc<[u8]>),
}

impl UnixName {
    /// Reads a `struct sockaddr_un`.
    pub fn parse(address: &[u8]) -> Result<Self> {
        if Family::of(address)? != Family::UNIX || address.len() > MAX_UNIX_ADDRESS {
            return Err(Errno::INVAL);
        }
        Ok(match &address[size_of::<Family>()..] {
            [] => Self::Unnamed,
            [0, name @ ..] => Self::Abstract(name.into()),
            path => Self::Path(path.split(|&byte| byte == 0).next().unwrap_or(path).into()),
        })
    }
}

/// Reads a `struct sockaddr_in` or `sockaddr_in6`. A mapped address comes out as IPv4.
pub fn parse_inet(address: &[u8]) -> Result<SocketAddr> {
    let port = u16::from_be_bytes(field(address, 2)?);
    match (Family::of(address)?, address.len()) {
        (Family::IPV4, 16..) => Ok((field::<4>(address, 4)?, port).into()),
        (Family::IPV6, 24..) => Ok(canonical((field::<16>(address, 8)?, port).into())),
        (Family::IPV4 | Family::IPV6, _) | (_, ..16) => Err(Errno::INVAL),
        _ => Err(Errno::AFNOSUPPORT),
    }
}

/// Undoes [`Family::spell`], and drops any scope, since the host's interfaces are not the guest's.
pub fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Result<[u8; N]> {
    bytes.get(offset..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}

/// The address of a socket of any family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Unix(UnixName),
    Inet(SocketAddr),
    /// A port ID. The kernel's is 0.
    Netlink(u32),
}

impl Address {
    /// The `struct sockaddr` that a socket of `family` reports.
    pub fn encode(&self, family: Family) -> Vec<u8> {
        let tag = &family.0.to_ne_bytes()[..];
        match self {
            Self::Unix(UnixName::Unnamed) => tag.into(),
            Self::Unix(UnixName::Path(path)) => [tag, path, &[0]].concat(),
            Self::Unix(UnixName::Abstract(name)) => [tag, &[0], name].concat(),
            Self::Netlink(port) => [tag, &[0; 2], &port.to_ne_bytes(), &[0; 4]].concat(),
            Self::Inet(address) => {
                let port = &address.port().to_be_bytes();
                match family.spell(*address) {
                    SocketAddr::V4(v4) => [tag, port, &v4.ip().octets(), &[0; 8]].concat(),
                    SocketAddr::V6(v6) => [tag, port, &[0; 4], &v6.ip().octets(), &[0; 4]].concat(),
                }
            }
        }
    }
}

/// `struct msghdr`
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct MessageHeader {
    pub name: u64,
    pub name_length: i32,
    pub name_padding: u32,
    pub spans: u64,
    pub span_count: usize,
    pub control: u64,
    pub control_length: usize,
    pub flags: u32,
    pub flags_padding: u32,
}

/// `struct mmsghdr`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BatchEntry {
    pub header: MessageHeader,
    pub length: u32,
    padding: u32,
}

/// `struct cmsghdr`
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ControlHeader {
    /// Counts this header too.
    pub length: usize,
    pub name: OptionName,
}

/// `struct ucred`
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Sender {
    pub pid: i32,
    pub uid: u32,
    pub gid: u32,
}

/// Names a socket option, or a type of control message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct OptionName {
    pub level: u32,
    pub number: u32,
}

/// Each [`OptionName`], as C calls it.
pub mod option {
    use super::{OptionName, linux};

    macro_rules! names {
        ($($level:ident: $($name:ident),*;)*) => {$($(
            pub const $name: OptionName = OptionName { level: linux::$level, number: linux::$name };
        )*)*};
    }

    names! {
        SOL_SOCKET: SCM_CREDENTIALS, SCM_RIGHTS, SO_ACCEPTCONN, SO_BROADCAST, SO_DEBUG, SO_DOMAIN,
            SO_DONTROUTE, SO_ERROR, SO_KEEPALIVE, SO_LINGER, SO_MARK, SO_NO_CHECK, SO_OOBINLINE,
            SO_PASSCRED, SO_PEERCRED, SO_PEERGROUPS, SO_PRIORITY, SO_PROTOCOL, SO_RCVBUF,
            SO_RCVBUFFORCE, SO_RCVLOWAT, SO_RCVTIMEO_NEW, SO_RCVTIMEO_OLD, SO_REUSEADDR,
            SO_REUSEPORT, SO_SNDBUF, SO_SNDBUFFORCE, SO_SNDLOWAT, SO_SNDTIMEO_NEW, SO_SNDTIMEO_OLD,
            SO_TYPE;
        SOL_IP: IP_BIND_ADDRESS_NO_PORT, IP_MTU_DISCOVER, IP_MULTICAST_LOOP, IP_MULTICAST_TTL,
            IP_PKTINFO, IP_RECVERR, IP_RECVTOS, IP_RECVTTL, IP_TOS, IP_TTL;
        SOL_IPV6: IPV6_DONTFRAG, IPV6_HOPLIMIT, IPV6_MTU_DISCOVER, IPV6_MULTICAST_HOPS,
            IPV6_MULTICAST_LOOP, IPV6_PKTINFO, IPV6_RECVERR, IPV6_RECVHOPLIMIT, IPV6_RECVPKTINFO,
            IPV6_RECVTCLASS, IPV6_TCLASS, IPV6_UNICAST_HOPS, IPV6_V6ONLY;
        SOL_TCP: TCP_CONGESTION, TCP_CORK, TCP_DEFER_ACCEPT, TCP_FASTOPEN, TCP_INFO, TCP_KEEPCNT,
            TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_MAXSEG, TCP_NODELAY, TCP_NOTSENT_LOWAT, TCP_QUICKACK,
            TCP_SYNCNT, TCP_USER_TIMEOUT, TCP_WINDOW_CLAMP;
    }
}

/// The first byte of `struct tcp_info`.
pub mod tcp_state {
    pub const ESTABLISHED: u8 = 1;
    pub const SYN_SENT: u8 = 2;
    pub const CLOSE: u8 = 7;
    pub const CLOSE_WAIT: u8 = 8;
    pub const LISTEN: u8 = 10;
}

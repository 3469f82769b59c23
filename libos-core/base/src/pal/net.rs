//! The host's TCP and UDP sockets. None of them ever waits.
//!
//! A socket is bound, and set to listen or connected, as it is made, and never again. So whoever
//! enforces the rules judges one [`SocketPlan`], which also says how to make the socket anew.

use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Handle, Input, Output};
use crate::abi::Result;
use crate::abi::net::option::*;
use crate::abi::net::{Family, Measure, MessageFlags, OptionName, Shutdown, Transport};

/// The options that can be set on a host socket. Each is an integer, and none changes where
/// packets go or makes `close` wait.
pub const SETTABLE_OPTIONS: &[OptionName] = &[
    SO_BROADCAST,
    SO_KEEPALIVE,
    SO_OOBINLINE,
    SO_RCVBUF,
    SO_RCVLOWAT,
    SO_REUSEADDR,
    SO_REUSEPORT,
    SO_SNDBUF,
    IP_MTU_DISCOVER,
    IP_MULTICAST_LOOP,
    IP_MULTICAST_TTL,
    IP_TOS,
    IP_TTL,
    IPV6_DONTFRAG,
    IPV6_MTU_DISCOVER,
    IPV6_MULTICAST_HOPS,
    IPV6_MULTICAST_LOOP,
    IPV6_TCLASS,
    IPV6_UNICAST_HOPS,
    IPV6_V6ONLY,
    TCP_CORK,
    TCP_DEFER_ACCEPT,
    TCP_FASTOPEN,
    TCP_KEEPCNT,
    TCP_KEEPIDLE,
    TCP_KEEPINTVL,
    TCP_MAXSEG,
    TCP_NODELAY,
    TCP_NOTSENT_LOWAT,
    TCP_QUICKACK,
    TCP_SYNCNT,
    TCP_USER_TIMEOUT,
    TCP_WINDOW_CLAMP,
];

/// The options that can be read from a host socket.
pub const READABLE_OPTIONS: &[OptionName] =
    &[SO_ERROR, SO_RCVBUF, SO_SNDBUF, SO_TYPE, TCP_CONGESTION, TCP_INFO, TCP_MAXSEG];

/// The flags of a guest's that go to [`Sockets::send`].
pub const SEND_FLAGS: MessageFlags = MessageFlags::OOB.union(MessageFlags::MORE);

/// A socket to make. Here and below, an IPv4 address is never in its mapped form.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SocketPlan {
    pub family: Family,
    pub transport: Transport,
    pub options: Vec<(OptionName, i32)>,
    /// Needs a rule to listen. With none, the host picks an address.
    pub local: Option<SocketAddr>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Purpose {
    /// Only to have an address. A UDP socket with none hears only from where it may send.
    Bind,
    Listen {
        backlog: u32,
    },
    /// The connection is begun, and not waited for.
    Connect(SocketAddr),
    /// No new socket, but the one at this place in [`Config::inherited`](crate::policy::Config).
    Inherit {
        index: u32,
    },
}

/// How long the outcome of a look-up is good for.
pub const NAME_LIFETIME: Duration = Duration::from_secs(10);

/// What a host name stands for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Resolved {
    pub current: Vec<IpAddr>,
    /// What it stood for earlier, which a guest may still remember.
    pub former: Vec<IpAddr>,
}

impl Resolved {
    pub fn all(&self) -> impl Iterator<Item = IpAddr> {
        self.current.iter().chain(&self.former).copied()
    }

    pub fn includes(&self, ip: IpAddr) -> bool {
        self.all().any(|own| own == ip)
    }
}

pub trait Sockets {
    /// Returns the socket and its address. `EACCES` if the rules do not allow the plan.
    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)>;

    /// Returns the connection and its peer.
    fn accept(&self, listener: &Handle) -> Result<(Handle, SocketAddr)>;

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr>;

    /// Sends to the socket's peer. `DONTWAIT`, for a socket that would wait, takes one buffer.
    fn send(&self, socket: &Handle, from: Input<'_>, flags: MessageFlags) -> Result<usize>;

    /// Sends to an address that the rules allow, or to a [noted](Self::note_sender) one.
    fn send_to(&self, socket: &Handle, datagram: Vec<u8>, peer: SocketAddr) -> Result;

    /// Lets a UDP socket that listens answer the sender of the next datagram, which stays queued.
    fn note_sender(&self, socket: &Handle) -> Result;

    /// Takes `DONTWAIT`, `OOB`, `PEEK` and `TRUNC`. Returns the length, and a datagram's sender.
    fn receive(
        &self,
        socket: &Handle,
        into: Output<'_>,
        flags: MessageFlags,
    ) -> Result<(usize, Option<SocketAddr>)>;

    /// Reads one of the [`READABLE_OPTIONS`], and returns its length.
    fn socket_option(&self, socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize>;

    /// Sets one of the [`SETTABLE_OPTIONS`].
    fn set_socket_option(&self, socket: &Handle, name: OptionName, value: i32) -> Result;

    fn measure(&self, socket: &Handle, what: Measure) -> Result<usize>;

    fn shut_down(&self, socket: &Handle, how: Shutdown) -> Result;

    /// Chooses whether closing the socket `resets` its connection, as a zero `SO_LINGER` does.
    fn reset_on_close(&self, socket: &Handle, resets: bool) -> Result;

    /// Looks up a host name that is in the rules. Interruptible.
    fn resolve(&self, name: &str) -> Result<Resolved>;
}

//! Socket activation: the sockets that a service manager has bound, and that the caller grants by
//! passing them on.

use alloc::string::String;
use core::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::abi::net::Transport;

/// The descriptor of the first socket, for the caller and for the guest alike.
pub const FIRST_FD: i32 = 3;

/// A TCP socket that listens, or a UDP socket that has an address and no peer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inherited {
    pub name: String,
    pub transport: Transport,
    pub address: SocketAddr,
    /// False only with `IPV6_V6ONLY`.
    pub takes_ipv4: bool,
    pub nonblocking: bool,
}

impl Inherited {
    /// The address of each of `sockets` that takes connections.
    pub fn listeners(sockets: &[Self]) -> impl Iterator<Item = SocketAddr> {
        sockets.iter().filter(|it| it.transport == Transport::Tcp).map(|it| it.address)
    }
}

/// Whether an entry of the environment is one of those that tell of the sockets.
pub fn is_variable(entry: &[u8]) -> bool {
    ["LISTEN_PID=", "LISTEN_FDS=", "LISTEN_FDNAMES="]
        .iter()
        .any(|it| entry.starts_with(it.as_bytes()))
}

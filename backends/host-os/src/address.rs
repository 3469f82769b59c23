//! A host socket's own address, by `getsockname(2)`.

use std::net::SocketAddr;
use std::os::fd::AsFd;

use libos_base::abi::net::canonical;
use rustix::io::Result;
use rustix::net;

/// `EAFNOSUPPORT` for any but an Internet socket.
pub fn local_address(socket: impl AsFd) -> Result<SocketAddr> {
    Ok(canonical(net::getsockname(socket)?.try_into()?))
}

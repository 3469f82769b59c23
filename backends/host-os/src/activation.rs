//! Socket activation: the sockets that a service manager has passed to this process, as
//! `sd_listen_fds(3)` describes.
//!
//! Only TCP listeners and unconnected UDP sockets are taken. Any other would let a sandbox do what
//! no rule could: through a Unix socket, for one, a peer can pass it files.

use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::sync::OnceLock;
use std::{env, process};

use libos_base::abi::net::Transport;
use libos_base::policy::activation::{FIRST_FD, Inherited};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::{self, AddressFamily, SocketType, ipproto, sockopt};

use crate::address::local_address;
use crate::checked;

const MOST_SOCKETS: RawFd = 256;

/// They stay open for as long as the process lasts, so that a guest can close one and bind it
/// again.
static SOCKETS: OnceLock<Vec<OwnedFd>> = OnceLock::new();

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("LISTEN_FDS is not a number up to {MOST_SOCKETS}")]
    Count,
    #[error("LISTEN_FDS counts descriptor {0}, which is not open")]
    Closed(RawFd),
    #[error("inherited descriptor {0} is neither a TCP listener nor an unconnected UDP socket")]
    Unfit(RawFd),
}

/// Takes the sockets that are meant for this process. It must have opened no file yet.
pub fn inherit() -> Result<Vec<Inherited>, Error> {
    let variable = |name| env::var_os(name).map(|text| text.to_string_lossy().into_owned());
    let is_ours = variable("LISTEN_PID").is_some_and(|pid| pid.parse() == Ok(process::id()));
    let Some(count) = is_ours.then(|| variable("LISTEN_FDS")).flatten() else {
        return Ok(Vec::new());
    };
    let count = count.parse().ok().filter(|count| (0..=MOST_SOCKETS).contains(count));
    let beyond = FIRST_FD + count.ok_or(Error::Count)?;
    let names = variable("LISTEN_FDNAMES");
    let mut names = names.iter().flat_map(|names| names.split(':'));

    let (mut sockets, mut described) = (Vec::new(), Vec::new());
    for number in FIRST_FD..beyond {
        // SAFETY: the call takes no pointer and changes nothing.
        checked(unsafe { libc::fcntl(number, libc::F_GETFD) })
            .map_err(|_| Error::Closed(number))?;
        // SAFETY: the descriptor is open, and nothing closes it meanwhile.
        let given = unsafe { BorrowedFd::borrow_raw(number) };
        let name = names.next().unwrap_or("unknown");
        let taken =
            describe(given, name).and_then(|it| Ok((fcntl_dupfd_cloexec(given, beyond)?, it)));
        let (socket, description) = taken.map_err(|_| Error::Unfit(number))?;
        sockets.push(socket);
        described.push(description);
    }
    SOCKETS.get_or_init(|| sockets);
    Ok(described)
}

/// The socket is left non-blocking, as every host socket is.
fn describe(socket: BorrowedFd<'_>, name: &str) -> Result<Inherited, Errno> {
    let address = local_address(socket)?;
    let transport = match (sockopt::socket_type(socket)?, sockopt::socket_protocol(socket)?) {
        (SocketType::STREAM, Some(ipproto::TCP)) if sockopt::socket_acceptconn(socket)? => {
            Transport::Tcp
        }
        (SocketType::DGRAM, Some(ipproto::UDP))
            if address.port() != 0 && net::getpeername(socket).is_err() =>
        {
            Transport::Udp
        }
        _ => return Err(Errno::PROTOTYPE),
    };
    let takes_ipv4 =
        sockopt::socket_domain(socket)? == AddressFamily::INET || !sockopt::ipv6_v6only(socket)?;
    let flags = fcntl_getfl(socket)?;
    fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
    let nonblocking = flags.contains(OFlags::NONBLOCK);
    Ok(Inherited { name: name.into(), transport, address, takes_ipv4, nonblocking })
}

/// Another descriptor for the socket with this index.
pub(crate) fn copy(index: u32) -> Result<OwnedFd, Errno> {
    let socket = SOCKETS.get().and_then(|sockets| sockets.get(index as usize));
    fcntl_dupfd_cloexec(socket.ok_or(Errno::ACCESS)?, 0)
}

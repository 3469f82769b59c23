//! A domain's TCP sockets. An address must suit the domain's rules, and then the sandbox's.

use std::net::SocketAddr;
use std::slice;

use libos_base::abi::fs::{Fd, OpenFlags};
use libos_base::abi::poll::Events;
use libos_base::abi::{Errno, Result, nr};
use libos_base::policy::domain::Domain;
use linux_raw_sys::net;

use super::confined::{Confined, Descriptor, Kind};
use crate::Kernel;
use crate::memory::Span;
use crate::syscalls::{Fixed, Message, PollFd, SizeOfInt, Syscalls, socket_name};

const BACKLOG: u32 = 128;

#[derive(Clone, Copy)]
pub enum Purpose {
    Connect,
    Listen,
}

impl<K: Kernel> Confined<K> {
    /// `address` is text, such as `127.0.0.1:80`.
    pub fn open_socket(&self, domain: &Domain, purpose: Purpose, address: &[u8]) -> Result<Fd> {
        let address = str::from_utf8(address).ok().and_then(|text| text.parse().ok());
        let address: SocketAddr = address.ok_or(Errno::INVAL)?;
        let is_allowed = match purpose {
            Purpose::Connect => domain.allows_connect(address),
            Purpose::Listen => domain.allows_listen(address),
        };
        if !is_allowed {
            return Err(Errno::ACCES);
        }
        let (family, name) = socket_name(address);
        let kind = net::SOCK_STREAM | (OpenFlags::CLOEXEC | OpenFlags::NONBLOCK).bits();
        let fd = Fd(self.kernel.socket(family, kind, 0)? as i32);
        let outcome = match purpose {
            Purpose::Connect => self.connect_socket(fd, &name),
            Purpose::Listen => self.listen_socket(fd, &name),
        };
        outcome.inspect_err(|_| self.discard(fd))?;
        self.adopt(Descriptor { fd, kind: Kind::Socket, is_blocking: true })
    }

    fn connect_socket(&self, fd: Fd, name: &[u8]) -> Result {
        match self.kernel.connect(fd, name) {
            Err(Errno::INPROGRESS) => self.wait(&mut [PollFd::new(fd, Events::OUT)], None)?,
            outcome => return outcome.map(drop),
        };
        let mut error = 0;
        self.kernel.get_socket_error(fd, Fixed, Fixed, &mut error, &mut SizeOfInt::default())?;
        if error == 0 { Ok(()) } else { Err(Errno::from_raw(error as u16)) }
    }

    fn listen_socket(&self, fd: Fd, name: &[u8]) -> Result {
        self.kernel.set_reuse_address(fd, Fixed, Fixed, &1, Fixed)?;
        self.kernel.bind(fd, name)?;
        self.kernel.listen(fd, BACKLOG).map(drop)
    }

    /// A write that cannot raise `SIGPIPE`, which would be the program's.
    ///
    /// # Safety
    ///
    /// `args` are those of the call `number`, which is `write` or `writev`.
    pub(super) unsafe fn send(&self, number: u32, [fd, start, len, ..]: [usize; 6]) -> Result<u64> {
        let only;
        // SAFETY: the arguments name a buffer or a list of them, and a span is an `iovec`.
        let buffers = unsafe {
            if number == nr::write {
                only = [Span::of_native(start as *mut u8, len)];
                &only[..]
            } else {
                slice::from_raw_parts(start as *const Span, len)
            }
        };
        self.kernel.sendmsg(Fd(fd as i32), &Message::new(buffers), net::MSG_NOSIGNAL)
    }
}

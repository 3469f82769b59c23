//! The `Sockets` trait, by the host's sockets.
//!
//! This PAL has no rules: it carries out any plan, and its UDP sockets hear from, and send to,
//! anyone. A kernel that lets a guest have those must judge their peers for itself.

use std::mem;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use host_os::{checked, network};
use libos_base::abi::Result;
use libos_base::abi::net::{
    MAX_ADDRESS, Measure, MessageFlags, OptionName, Shutdown, canonical, parse_inet,
};
use libos_base::pal::{Handle, Input, Output, Resolved, SocketPlan, Sockets, Span};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags, sockopt};

use super::host::Host;
use super::resolver;
use super::syscall::{fd, host, length, own};
use super::transfer::{with_input, with_output};

/// `SIOCATMARK`, which `libc` lacks.
const AT_MARK: libc::Ioctl = 0x8905;

fn message(spans: &[Span]) -> libc::msghdr {
    // SAFETY: all zeros is a header with no parts.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    message.msg_iov = spans.as_ptr().cast_mut().cast();
    message.msg_iovlen = spans.len() as _;
    message
}

impl Sockets for Host {
    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        host(|| network::open(&plan, &|_| Ok(()))).map(|(socket, local)| (own(socket), local))
    }

    fn accept(&self, listener: &Handle) -> Result<(Handle, SocketAddr)> {
        host(|| {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let (connection, peer) = net::acceptfrom_with(fd(listener), flags)?;
            let peer = peer.ok_or(Errno::CONNABORTED)?.try_into()?;
            Ok((own(connection), canonical(peer)))
        })
    }

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr> {
        host(|| network::local_address(fd(socket)))
    }

    fn send(&self, socket: &Handle, from: Input<'_>, flags: MessageFlags) -> Result<usize> {
        let (socket, flags) = (fd(socket).as_raw_fd(), flags.bits() as i32 | libc::MSG_NOSIGNAL);
        // SAFETY: the host only reads the spans.
        let send = |spans: &[Span]| unsafe { libc::sendmsg(socket, &message(spans), flags) };
        host(|| with_input(from, |spans| length(send(spans))))
    }

    fn send_to(&self, socket: &Handle, datagram: Vec<u8>, peer: SocketAddr) -> Result {
        host(|| network::send_to(fd(socket), &datagram, peer))
    }

    fn note_sender(&self, _: &Handle) -> Result {
        Ok(())
    }

    fn receive(
        &self,
        socket: &Handle,
        into: Output<'_>,
        flags: MessageFlags,
    ) -> Result<(usize, Option<SocketAddr>)> {
        let taken =
            MessageFlags::DONTWAIT | MessageFlags::OOB | MessageFlags::PEEK | MessageFlags::TRUNC;
        let (socket, flags) = (fd(socket).as_raw_fd(), (flags & taken).bits() as i32);
        let mut sender = [0_u8; MAX_ADDRESS];
        let count = host(|| {
            with_output(into, |spans| {
                let mut message = message(spans);
                (message.msg_name, message.msg_namelen) =
                    (sender.as_mut_ptr().cast(), MAX_ADDRESS as _);
                // SAFETY: the spans are the guest's, or room that the caller has lent.
                length(unsafe { libc::recvmsg(socket, &raw mut message, flags) })
            })
        })?;
        Ok((count, parse_inet(&sender).ok()))
    }

    fn socket_option(&self, socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize> {
        let (socket, level, number) =
            (fd(socket).as_raw_fd(), name.level as i32, name.number as i32);
        let (value, mut size) = (into.as_mut_ptr().cast(), into.len() as libc::socklen_t);
        // SAFETY: the host fills at most `size` bytes.
        host(|| checked(unsafe { libc::getsockopt(socket, level, number, value, &raw mut size) }))?;
        Ok(size as usize)
    }

    fn set_socket_option(&self, socket: &Handle, name: OptionName, value: i32) -> Result {
        // SAFETY: each option that can be set is an integer.
        host(|| unsafe { network::set_option(fd(socket), name, &value) })
    }

    fn measure(&self, socket: &Handle, what: Measure) -> Result<usize> {
        let request = match what {
            Measure::Unread => libc::FIONREAD,
            Measure::Unsent => libc::TIOCOUTQ,
            Measure::AtMark => AT_MARK,
        };
        let mut count = 0i32;
        // SAFETY: the pointer is to the `int` that the request fills.
        host(|| checked(unsafe { libc::ioctl(fd(socket).as_raw_fd(), request, &raw mut count) }))?;
        Ok(count.max(0) as usize)
    }

    fn shut_down(&self, socket: &Handle, how: Shutdown) -> Result {
        let how = match how {
            Shutdown::READ => net::Shutdown::Read,
            Shutdown::WRITE => net::Shutdown::Write,
            _ => net::Shutdown::Both,
        };
        host(|| net::shutdown(fd(socket), how))
    }

    fn reset_on_close(&self, socket: &Handle, resets: bool) -> Result {
        host(|| sockopt::set_socket_linger(fd(socket), resets.then_some(Duration::ZERO)))
    }

    fn resolve(&self, name: &str) -> Result<Resolved> {
        host(|| resolver::resolve(name))
    }
}

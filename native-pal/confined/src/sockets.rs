//! Host sockets. The monitor makes each one, and does whatever involves an address. What is left
//! for the process is to accept, and to move bytes to and from a peer that is already settled.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::ptr;

use clathra_protocol::monitor::{Answer, NetworkRequest, Request, SocketRequest};
use libos_base::abi::net::{MAX_ADDRESS, Measure, MessageFlags, OptionName, Shutdown, parse_inet};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Handle, Input, Output, Position, Resolved, SocketPlan, Sockets, Span, Streams,
};
use linux_raw_sys::general::O_NONBLOCK;
use linux_raw_sys::ioctl;
use linux_raw_sys::net::msghdr;

use crate::syscall::new_handle;
use crate::{Confined, Process};

impl<P: Process> Confined<P> {
    fn use_socket(socket: &Handle, request: SocketRequest) -> Result<Answer> {
        Ok(Self::ask(Request::Network(NetworkRequest::Use(request)), &[socket])?.answer)
    }
}

impl<P: Process> Sockets for Confined<P> {
    fn open_socket(&self, plan: SocketPlan) -> Result<(Handle, SocketAddr)> {
        let granted = Self::ask(Request::Network(NetworkRequest::Open(plan)), &[])?;
        match granted.answer {
            Answer::Address(local) => Ok((granted.handle()?, local)),
            _ => Err(Errno::IO),
        }
    }

    fn accept(&self, listener: &Handle) -> Result<(Handle, SocketAddr)> {
        let (mut peer, mut length) = ([0; MAX_ADDRESS], MAX_ADDRESS as u32);
        // SAFETY: the host fills at most `length` bytes of the address.
        let connection = unsafe {
            new_handle(host!(accept4, listener, peer.as_mut_ptr(), &raw mut length, O_NONBLOCK))
        }?;
        Ok((connection, parse_inet(&peer)?))
    }

    fn local_address(&self, socket: &Handle) -> Result<SocketAddr> {
        match Self::use_socket(socket, SocketRequest::LocalAddress)? {
            Answer::Address(local) => Ok(local),
            _ => Err(Errno::IO),
        }
    }

    /// Only `sendto` has flags, and it takes one buffer. So for several, `MSG_MORE` is lost, and
    /// the buffer with an urgent byte is left for the next call.
    fn send(&self, socket: &Handle, from: Input<'_>, flags: MessageFlags) -> Result<usize> {
        if let Input::Guest(all) = from
            && all.len() > 1
        {
            let spans =
                if flags.contains(MessageFlags::OOB) { all.take(all.len() - 1) } else { all };
            return self.write(socket, Input::Guest(spans), Position::Current);
        }
        Self::with_input(from, |spans| {
            let Span { address, length } = spans.first().copied().unwrap_or_default();
            // SAFETY: the host only reads the span.
            unsafe { host!(sendto, socket, address, length, flags.bits()) }
        })
        .map(|count| count as usize)
    }

    fn send_to(&self, socket: &Handle, datagram: Vec<u8>, peer: SocketAddr) -> Result {
        Self::use_socket(socket, SocketRequest::SendTo { datagram, peer }).map(drop)
    }

    fn note_sender(&self, socket: &Handle) -> Result {
        Self::use_socket(socket, SocketRequest::NoteSender).map(drop)
    }

    fn receive(
        &self,
        socket: &Handle,
        into: Output<'_>,
        flags: MessageFlags,
    ) -> Result<(usize, Option<SocketAddr>)> {
        let taken =
            MessageFlags::DONTWAIT | MessageFlags::OOB | MessageFlags::PEEK | MessageFlags::TRUNC;
        let mut sender = [0_u8; MAX_ADDRESS];
        let length = Self::with_output(into, |spans| {
            let mut message = msghdr {
                msg_name: sender.as_mut_ptr().cast(),
                msg_namelen: MAX_ADDRESS as i32,
                msg_iov: spans.as_ptr().cast_mut().cast(),
                msg_iovlen: spans.len(),
                msg_control: ptr::null_mut(),
                msg_controllen: 0,
                msg_flags: 0,
            };
            // SAFETY: the spans are the guest's, or room that the caller has lent.
            unsafe { host!(recvmsg, socket, &raw mut message, (flags & taken).bits()) }
        })?;
        Ok((length as usize, parse_inet(&sender).ok()))
    }

    fn socket_option(&self, socket: &Handle, name: OptionName, into: &mut [u8]) -> Result<usize> {
        let mut length = into.len() as u32;
        // SAFETY: the host fills at most `length` bytes.
        unsafe {
            host!(getsockopt, socket, name.level, name.number, into.as_mut_ptr(), &raw mut length)
        }?;
        Ok(length as usize)
    }

    fn set_socket_option(&self, socket: &Handle, name: OptionName, value: i32) -> Result {
        let (pointer, size) = (&raw const value, size_of_val(&value));
        // SAFETY: the pointer is to as many bytes as are given.
        unsafe { host!(setsockopt, socket, name.level, name.number, pointer, size) }.map(drop)
    }

    fn measure(&self, socket: &Handle, what: Measure) -> Result<usize> {
        let request = match what {
            Measure::Unread => ioctl::FIONREAD,
            Measure::Unsent => ioctl::TIOCOUTQ,
            Measure::AtMark => ioctl::SIOCATMARK,
        };
        let mut count = 0i32;
        // SAFETY: the pointer is to the `int` that the request fills.
        unsafe { host!(ioctl, socket, request, &raw mut count) }?;
        Ok(count.max(0) as usize)
    }

    fn shut_down(&self, socket: &Handle, how: Shutdown) -> Result {
        // SAFETY: the call takes no pointer.
        unsafe { host!(shutdown, socket, how.bits().wrapping_sub(1)) }.map(drop)
    }

    fn reset_on_close(&self, socket: &Handle, resets: bool) -> Result {
        Self::use_socket(socket, SocketRequest::ResetOnClose(resets)).map(drop)
    }

    fn resolve(&self, name: &str) -> Result<Resolved> {
        let request = Request::Network(NetworkRequest::Resolve(name.into()));
        match Self::ask_and_wait(request, &[])?.answer {
            Answer::Resolved(resolved) => Ok(resolved),
            _ => Err(Errno::IO),
        }
    }
}

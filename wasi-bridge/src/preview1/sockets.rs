//! The `sock_*` functions. Preview 1 cannot make a socket, but uses inherited ones and the policy's
//! listeners.

use libos_base::abi::fs::Fd;
use libos_base::abi::{Errno, Result};
use linux_raw_sys::net;

use super::buffers::with_buffers;
use super::types::{Fdflags, Riflags, Rights, Roflags, Sdflags};
use super::{Call, descriptors, directory, io};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::{Fixed, Message, Syscalls};

pub fn sock_accept<K: Kernel>(call: &Call<K>, fd: Fd, flags: Fdflags, result: Slot<Fd>) -> Result {
    call.require(fd, Rights::SOCK_ACCEPT)?;
    if !Fdflags::NONBLOCK.contains(flags) {
        return Err(Errno::INVAL);
    }
    io::fail_if_would_wait(call, fd)?;
    let flags = descriptors::linux_flags(flags);
    let connection = Fd(outcome(call, fd, call.kernel.accept4(fd, Fixed, Fixed, flags))? as i32);
    call.process.fd_states.inherit(fd, connection);
    result.set(connection);
    Ok(())
}

pub fn sock_recv<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    how: Riflags,
    received: Slot<u32>,
    remarks: Slot<u16>,
) -> Result {
    call.require(fd, Rights::FD_READ)?;
    io::fail_if_would_wait(call, fd)?;
    let flag = |wasi, linux| if how.contains(wasi) { linux } else { 0 };
    let flags =
        flag(Riflags::RECV_PEEK, net::MSG_PEEK) | flag(Riflags::RECV_WAITALL, net::MSG_WAITALL);

    let mut noticed = Roflags::empty();
    received.set(with_buffers(call.memory, list, count, |buffers| {
        let mut message = Message::new(buffers);
        let size = outcome(call, fd, call.kernel.recvmsg(fd, &mut message, flags))?;
        noticed.set(Roflags::RECV_DATA_TRUNCATED, message.flags & net::MSG_TRUNC != 0);
        Ok(size)
    })?);
    remarks.set(noticed.bits());
    Ok(())
}

pub fn sock_send<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    flags: u32,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_WRITE)?;
    if flags != 0 {
        return Err(Errno::INVAL);
    }
    // A guest cannot ignore `SIGPIPE`, and a client that hangs up must not end its server.
    result.set(with_buffers(call.memory, list, count, |buffers| {
        outcome(call, fd, call.kernel.sendmsg(fd, &Message::new(buffers), net::MSG_NOSIGNAL))
    })?);
    Ok(())
}

pub fn sock_shutdown<K: Kernel>(call: &Call<K>, fd: Fd, how: Sdflags) -> Result {
    call.require(fd, Rights::SOCK_SHUTDOWN)?;
    let how = match (how.contains(Sdflags::RD), how.contains(Sdflags::WR)) {
        (true, true) => net::SHUT_RDWR,
        (true, false) => net::SHUT_RD,
        (false, true) => net::SHUT_WR,
        (false, false) => return Err(Errno::INVAL),
    };
    outcome(call, fd, call.kernel.shutdown(fd, how)).map(drop)
}

/// To WASI a directory is not a stream at all, so a socket call on one is `EBADF`, not `ENOTSOCK`.
fn outcome<K: Kernel>(call: &Call<K>, fd: Fd, result: Result<u64>) -> Result<u64> {
    match result {
        Err(Errno::NOTSOCK) if directory::require_directory(call, fd).is_ok() => Err(Errno::BADF),
        result => result,
    }
}

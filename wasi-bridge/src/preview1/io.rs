//! `fd_read`, `fd_write`, `fd_seek` and the other functions on an open file's contents.
//!
//! The kernel transfers straight to and from linear memory. A single buffer takes the plain call,
//! which spares the kernel reading a list.

use libos_base::abi::fs::Fd;
use libos_base::abi::poll::Events;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use linux_raw_sys::general as linux;

use super::buffers::with_buffers;
use super::types::{Advice, Rights, Whence};
use super::{Call, directory};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::{PollFd, Syscalls};

pub fn fd_read<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_READ)?;
    fail_if_would_wait(call, fd)?;
    result.set(with_buffers(call.memory, list, count, |buffers| match buffers {
        &[only] => call.kernel.read(fd, only),
        _ => call.kernel.readv(fd, buffers),
    })?);
    Ok(())
}

/// Does what `O_NONBLOCK` would, for a standard stream on which the kernel's flag is left alone.
#[inline]
pub fn fail_if_would_wait<K: Kernel>(call: &Call<K>, fd: Fd) -> Result {
    let poll =
        || call.kernel.ppoll(&mut [PollFd::new(fd, Events::IN)], Some(&mut Timespec::default()));
    if call.process.fd_states.is_non_blocking(fd) && poll()? == 0 {
        return Err(Errno::AGAIN);
    }
    Ok(())
}

pub fn fd_pread<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    offset: u64,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_READ | Rights::FD_SEEK)?;
    result.set(with_buffers(call.memory, list, count, |buffers| match buffers {
        &[only] => call.kernel.pread64(fd, only, offset),
        _ => call.kernel.preadv(fd, buffers, offset),
    })?);
    Ok(())
}

pub fn fd_write<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_WRITE)?;
    result.set(with_buffers(call.memory, list, count, |buffers| match buffers {
        &[only] => call.kernel.write(fd, only),
        _ => call.kernel.writev(fd, buffers),
    })?);
    Ok(())
}

pub fn fd_pwrite<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    list: Address,
    count: u32,
    offset: u64,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_WRITE | Rights::FD_SEEK)?;
    result.set(with_buffers(call.memory, list, count, |buffers| match buffers {
        &[only] => call.kernel.pwrite64(fd, only, offset),
        _ => call.kernel.pwritev(fd, buffers, offset),
    })?);
    Ok(())
}

pub fn fd_seek<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    offset: i64,
    whence: Whence,
    result: Slot<u64>,
) -> Result {
    let only_tells = offset == 0 && whence == Whence::Cur;
    call.require(fd, Rights::FD_SEEK).or_else(|denied| {
        if only_tells { call.require(fd, Rights::FD_TELL) } else { Err(denied) }
    })?;
    // Linux seeks in a directory, and WASI does not.
    if directory::require_directory(call, fd).is_ok() {
        return Err(Errno::ISDIR);
    }
    let whence = match whence {
        Whence::Set => linux::SEEK_SET,
        Whence::Cur => linux::SEEK_CUR,
        Whence::End => linux::SEEK_END,
    };
    result.set(call.kernel.lseek(fd, offset, whence)?);
    Ok(())
}

pub fn fd_tell<K: Kernel>(call: &Call<K>, fd: Fd, result: Slot<u64>) -> Result {
    fd_seek(call, fd, 0, Whence::Cur, result)
}

pub fn fd_sync<K: Kernel>(call: &Call<K>, fd: Fd) -> Result {
    call.require(fd, Rights::FD_SYNC)?;
    call.kernel.fsync(fd).map(drop)
}

pub fn fd_datasync<K: Kernel>(call: &Call<K>, fd: Fd) -> Result {
    call.require(fd, Rights::FD_DATASYNC)?;
    call.kernel.fdatasync(fd).map(drop)
}

pub fn fd_advise<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    offset: u64,
    len: u64,
    advice: Advice,
) -> Result {
    call.require(fd, Rights::FD_ADVISE)?;
    let advice = match advice {
        Advice::Normal => linux::POSIX_FADV_NORMAL,
        Advice::Sequential => linux::POSIX_FADV_SEQUENTIAL,
        Advice::Random => linux::POSIX_FADV_RANDOM,
        Advice::Willneed => linux::POSIX_FADV_WILLNEED,
        Advice::Dontneed => linux::POSIX_FADV_DONTNEED,
        Advice::Noreuse => linux::POSIX_FADV_NOREUSE,
    };
    call.kernel.fadvise64(fd, offset, len, advice).map(drop)
}

pub fn fd_allocate<K: Kernel>(call: &Call<K>, fd: Fd, offset: u64, len: u64) -> Result {
    call.require(fd, Rights::FD_ALLOCATE)?;
    call.kernel.fallocate(fd, 0, offset, len).map(drop)
}

//! Preopens: the directories and listeners that a guest starts with, and `fd_prestat_*`.
//!
//! A guest finds the directories by asking about each descriptor from 3 until one is not a preopen.

use std::ffi::CString;
use std::io;
use std::net::SocketAddr;

use libos_base::abi::fs::{Fd, OpenFlags};
use libos_base::abi::{Errno, Result};
use libos_base::policy::Preopen;
use linux_raw_sys::net;
use zerocopy::{Immutable, IntoBytes};

use super::fd_state::FdStates;
use super::{Call, types};
use crate::memory::{Address, Slot};
use crate::syscalls::{Fixed, Syscalls, socket_name};
use crate::{Kernel, LoadError};

const FIRST: i32 = 3;
const BACKLOG: u32 = 4096;

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Prestat {
    kind: u32,
    name_len: u32,
}

/// Opens the directories as descriptors 3 and up, and the listeners after them.
pub fn open_all(
    kernel: &impl Kernel,
    fd_states: &FdStates,
    preopens: &[Preopen],
    listeners: &[SocketAddr],
) -> Result<(), LoadError> {
    let beyond = Fd(FIRST + (preopens.len() + listeners.len()) as i32);
    let mut next = Fd(FIRST);
    for preopen in preopens {
        match open(kernel, &preopen.path).and_then(|fd| move_fd(kernel, fd, next, beyond)) {
            Ok(()) => {
                fd_states.set_name(next, &preopen.name);
                next.0 += 1;
            }
            // WASI has no way to hand over a mount of a single file.
            Err(Errno::NOTDIR) => {}
            Err(errno) => {
                let path = String::from_utf8_lossy(&preopen.path).into_owned();
                let source = io::Error::from_raw_os_error(errno.raw().into());
                return Err(LoadError::Preopen { path, source });
            }
        }
    }
    for &address in listeners {
        listen(kernel, address).and_then(|fd| move_fd(kernel, fd, next, beyond)).map_err(
            |errno| LoadError::Listen {
                address,
                source: io::Error::from_raw_os_error(errno.raw().into()),
            },
        )?;
        next.0 += 1;
    }
    Ok(())
}

fn listen(kernel: &impl Kernel, address: SocketAddr) -> Result<Fd> {
    let (family, name) = socket_name(address);
    let fd = Fd(kernel.socket(family, net::SOCK_STREAM | OpenFlags::CLOEXEC.bits(), 0)? as i32);
    kernel.set_reuse_address(fd, Fixed, Fixed, &1, Fixed)?;
    kernel.bind(fd, &name)?;
    kernel.listen(fd, BACKLOG)?;
    Ok(fd)
}

fn open(kernel: &impl Kernel, path: &[u8]) -> Result<Fd> {
    let path = CString::new(path).map_err(|_| Errno::INVAL)?;
    let flags = OpenFlags::DIRECTORY | OpenFlags::CLOEXEC;
    let fd = match kernel.openat(Fd::CWD, &path, flags) {
        // A directory that cannot be listed may still be searched.
        Err(Errno::ACCES) => kernel.openat(Fd::CWD, &path, flags | OpenFlags::PATH),
        opened => opened,
    };
    Ok(Fd(fd? as i32))
}

/// Moves `fd` to `place`. A descriptor inherited there may hold a lock or keep a pipe open, so it
/// lives on, at `beyond` or above.
fn move_fd(kernel: &impl Kernel, fd: Fd, place: Fd, beyond: Fd) -> Result {
    if fd == place {
        return Ok(());
    }
    match kernel.duplicate(place, Fixed, beyond) {
        Ok(_) | Err(Errno::BADF) => {}
        Err(errno) => return Err(errno),
    }
    kernel.dup3(fd, place, OpenFlags::CLOEXEC)?;
    kernel.close(fd).map(drop)
}

pub fn fd_prestat_get<K: Kernel>(call: &Call<K>, fd: Fd, result: Slot<Prestat>) -> Result {
    let name = call.process.fd_states.name(fd).ok_or(Errno::BADF)?;
    let kind = u8::from(types::Preopentype::Dir).into();
    result.set(Prestat { kind, name_len: name.len() as u32 });
    Ok(())
}

pub fn fd_prestat_dir_name<K: Kernel>(call: &Call<K>, fd: Fd, buffer: Address, len: u32) -> Result {
    let name = call.process.fd_states.name(fd).ok_or(Errno::BADF)?;
    let buffer = call.memory.part(buffer, len)?;
    if name.len() > buffer.len() {
        return Err(Errno::NAMETOOLONG);
    }
    buffer.fill(&name);
    Ok(())
}

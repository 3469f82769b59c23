//! The hosted PAL. A handle is the number of a close-on-exec descriptor.
//!
//! A guest's addresses are this process's own. They are trusted only during a system call, whose
//! caller has vouched for its pointers. At any other time every address is `EFAULT`.

mod directories;
mod inotify;
mod machine;
mod memory;
mod names;
mod scope;
mod sockets;
mod streams;
mod threads;
mod transfer;

use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};

use host_os::checked;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, HostIo, Machine, RawHandle, install_host_io, install_machine};

pub use self::directories::FLAGS;
pub use self::scope::Scope;

/// The process that the kernel is linked into.
#[derive(Clone, Copy, Debug)]
pub struct Host;

/// Makes [`Host`] this process's PAL. It may be called any number of times.
pub fn install() {
    static HOST_IO: &dyn HostIo = &Host;
    static MACHINE: &dyn Machine = &Host;
    // SAFETY: in a process with the standard library, every PAL's handles are file descriptors. No
    // other PAL there runs a kernel.
    unsafe {
        install_host_io(&HOST_IO);
        install_machine(&MACHINE);
    }
}

/// As [`checked`], for a call that returns a length.
fn length(result: isize) -> rustix::io::Result<usize> {
    checked(result as i64).map(|()| result as usize)
}

/// Carries out one request of the kernel's, and counts it.
fn host<T>(request: impl FnOnce() -> rustix::io::Result<T>) -> Result<T> {
    scope::count_request();
    request().map_err(|error| match error {
        // The host's table is the whole sandbox's, as Linux's file table is the whole system's.
        rustix::io::Errno::MFILE => Errno::NFILE,
        _ => Errno::from_raw(error.raw_os_error() as u16),
    })
}

fn fd(handle: &Handle) -> BorrowedFd<'_> {
    // SAFETY: a handle's descriptor stays open until the handle is dropped.
    unsafe { BorrowedFd::borrow_raw(handle.raw().0 as i32) }
}

pub fn own(file: OwnedFd) -> Handle {
    // SAFETY: the descriptor's owner has given it up.
    unsafe { Handle::from_raw(RawHandle(file.into_raw_fd() as u32)) }
}

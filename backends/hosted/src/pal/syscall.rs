//! What all host system calls share: counting, `errno`, and handles as file descriptors.

use std::os::fd::{BorrowedFd, IntoRawFd, OwnedFd};

use host_os::checked;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, RawHandle};

use super::scope;

/// As [`checked`], for a call that returns a length.
pub fn length(result: isize) -> rustix::io::Result<usize> {
    checked(result as i64).map(|()| result as usize)
}

/// Carries out one request of the kernel's, and counts it.
pub fn host<T>(request: impl FnOnce() -> rustix::io::Result<T>) -> Result<T> {
    scope::count_request();
    request().map_err(|error| match error {
        // The host's table is the whole sandbox's, as Linux's file table is the whole system's.
        rustix::io::Errno::MFILE => Errno::NFILE,
        _ => Errno::from_raw(error.raw_os_error() as u16),
    })
}

pub fn fd(handle: &Handle) -> BorrowedFd<'_> {
    // SAFETY: a handle's descriptor stays open until the handle is dropped.
    unsafe { BorrowedFd::borrow_raw(handle.raw().0 as i32) }
}

pub fn own(file: OwnedFd) -> Handle {
    // SAFETY: the descriptor's owner has given it up.
    unsafe { Handle::from_raw(RawHandle(file.into_raw_fd() as u32)) }
}

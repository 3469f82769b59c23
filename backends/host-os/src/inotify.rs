//! The host's `inotify`, for files that are known by their descriptors.

use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Result;

use crate::proc_fd::proc_path;

pub fn init() -> Result<OwnedFd> {
    inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
}

/// `file` may be an `O_PATH` descriptor, and that of a symbolic link.
pub fn add_watch(instance: BorrowedFd<'_>, file: BorrowedFd<'_>, mask: u32) -> Result<i32> {
    let mask = WatchFlags::from_bits_truncate(mask) - WatchFlags::DONT_FOLLOW;
    inotify::add_watch(instance, proc_path(file), mask)
}

//! Operations on the host's file descriptors that the monitor and the hosted PAL both make.
//!
//! No policy is applied here: the monitor calls these once it has judged a request.

pub mod activation;
pub mod inotify;
pub mod metadata;
pub mod network;
mod user;
pub mod xattr;

use std::io;

pub use self::user::{cache_directory, caller};

/// The result of a call through libc.
pub fn checked(result: impl Into<i64>) -> rustix::io::Result<()> {
    match result.into() {
        -1 => Err(rustix::io::Errno::from_io_error(&io::Error::last_os_error())
            .unwrap_or(rustix::io::Errno::IO)),
        _ => Ok(()),
    }
}

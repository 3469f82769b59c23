//! The magic links of `/proc/self/fd`, for calls that take a path and not a descriptor.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

/// A path that leads to `file` itself, even if that is a symbolic link or has no name.
pub fn proc_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

//! The handles that a kernel starts with.

use alloc::vec::Vec;

use super::{Handle, host_io};
use crate::abi::fs::OpenFlags;
use crate::abi::{Errno, Result};
use crate::policy::User;

/// What the host hands over at the start.
pub struct Setup {
    /// One for each of the [host paths](crate::policy::Source::host_paths) of the policy, in order.
    pub roots: Vec<HostRoot>,
    pub stdio: [Option<Stdio>; 3],
    /// The IDs that the caller's files have on the host. The guest sees them as its own.
    pub caller: User,
    /// The IDs that the host reports for owners whom it will not name. The guest sees them as
    /// root's.
    pub overflow: Option<User>,
}

/// Where a host mount is.
pub struct HostRoot {
    /// The mount, or if that is a file, the directory that holds it.
    pub directory: Handle,
    /// For a file, its name in that directory.
    pub file: Option<Vec<u8>>,
}

impl HostRoot {
    /// Opens a mount that is to be a regular file.
    pub fn open_file(&self, flags: OpenFlags) -> Result<Handle> {
        let name = self.file.as_ref().ok_or(Errno::ISDIR)?;
        host_io().open(&self.directory, name, flags | OpenFlags::NONBLOCK, 0)
    }
}

/// One of the caller's standard streams.
pub struct Stdio {
    pub handle: Handle,
    pub flags: OpenFlags,
}

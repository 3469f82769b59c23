//! Path confinement: keeps a guest's path beneath the directory descriptor that it starts from.
//!
//! The kernel does the confining, through `openat2` with `RESOLVE_BENEATH`. No other call takes
//! that flag, so the others get an [`AtPath`]: an open descriptor, and a name that cannot lead away
//! from it.

use std::ffi::{CStr, CString};

use libos_base::abi::fs::{AtFlags, Fd, OpenFlags, PATH_MAX, ResolveFlags};
use libos_base::abi::{Errno, Result};

use super::types::Lookupflags;
use crate::Kernel;
use crate::memory::{Address, Span};
use crate::syscalls::{Fixed, OpenHow, Syscalls};

/// `openat2` gives `EAGAIN` if a rename anywhere races with a `..`, and is then to be tried again.
const TRIES: usize = 8;

/// Copies a relative path out of the guest. An absolute one is `EPERM`, like any that leads out.
pub fn read_path(memory: Span, start: Address, len: u32) -> Result<CString> {
    let span = memory.part(start, len)?;
    if span.len() >= PATH_MAX {
        return Err(Errno::NAMETOOLONG);
    }
    let path = span.to_vec();
    if path.starts_with(b"/") {
        return Err(Errno::PERM);
    }
    CString::new(path).map_err(|_| Errno::INVAL)
}

pub fn open(kernel: &impl Kernel, directory: Fd, path: &CStr, flags: OpenFlags) -> Result<Fd> {
    let how = OpenHow::new(flags, ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS);
    for _ in 0..TRIES {
        match kernel.openat2(directory, path, &how, Fixed) {
            Err(Errno::AGAIN) => {}
            Err(Errno::XDEV) => return Err(Errno::PERM),
            opened => return Ok(Fd(opened? as i32)),
        }
    }
    Err(Errno::AGAIN)
}

/// The arguments for one of the `*at` calls.
pub struct AtPath<'a, K: Kernel> {
    pub fd: Fd,
    pub name: &'a CStr,
    /// The kernel, if `fd` was opened for this path and must be closed with it.
    opener: Option<&'a K>,
}

impl<'a, K: Kernel> AtPath<'a, K> {
    /// For a call that makes or removes the last entry of `path`. Such a call never follows a link
    /// there, even one with a slash after it.
    pub fn of_entry(kernel: &'a K, directory: Fd, path: &'a CStr) -> Result<Self> {
        let bytes = path.to_bytes();
        let end = bytes.iter().rposition(|&byte| byte != b'/').map_or(0, |last| last + 1);
        let start = bytes[..end].iter().rposition(|&byte| byte == b'/').map_or(0, |last| last + 1);
        if &bytes[start..end] == b".." {
            Self::opened(kernel, directory, path, OpenFlags::DIRECTORY, c".")
        } else if start == 0 {
            Ok(Self { fd: directory, name: path, opener: None })
        } else {
            let parent = CString::new(&bytes[..start]).map_err(|_| Errno::INVAL)?;
            Self::opened(kernel, directory, &parent, OpenFlags::DIRECTORY, &path[start..])
        }
    }

    /// For a call on the file that `path` names. The call must have [`Self::empty_path`] among its
    /// flags, and must not follow links itself.
    pub fn of_file(kernel: &'a K, directory: Fd, path: &'a CStr, how: Lookupflags) -> Result<Self> {
        if path.to_bytes().ends_with(b"/") {
            // Here the slash would make the call follow a link, whatever its flags.
            Self::opened(kernel, directory, path, OpenFlags::DIRECTORY, c".")
        } else if how.contains(Lookupflags::SYMLINK_FOLLOW) {
            Self::opened(kernel, directory, path, OpenFlags::empty(), c"")
        } else {
            Self::of_entry(kernel, directory, path)
        }
    }

    /// `AT_EMPTY_PATH`, if the descriptor is the file itself.
    pub fn empty_path(&self) -> AtFlags {
        let is_the_file = self.opener.is_some() && self.name.is_empty();
        if is_the_file { AtFlags::EMPTY_PATH } else { AtFlags::empty() }
    }

    /// Fails if `fd` was opened under the number of `other`, a call's second directory: that
    /// was not open, and would now pass for a directory.
    pub fn check_not_reused(&self, other: Fd) -> Result {
        if self.opener.is_some() && self.fd == other { Err(Errno::BADF) } else { Ok(()) }
    }

    fn opened(
        kernel: &'a K,
        directory: Fd,
        path: &CStr,
        flags: OpenFlags,
        name: &'a CStr,
    ) -> Result<Self> {
        let fd = open(kernel, directory, path, flags | OpenFlags::PATH | OpenFlags::CLOEXEC)?;
        Ok(Self { fd, name, opener: Some(kernel) })
    }
}

impl<K: Kernel> Drop for AtPath<'_, K> {
    fn drop(&mut self) {
        if let Some(kernel) = self.opener {
            // An `O_PATH` descriptor has nothing to write back, and so nothing to report.
            let _ = kernel.close(self.fd);
        }
    }
}

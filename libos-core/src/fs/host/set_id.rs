//! Set-user-ID and set-group-ID bits of host files. A program that has one gives its owner's rights
//! to whoever runs it on the host, so no guest may choose its contents.

use linux_raw_sys::general::{FALLOC_FL_KEEP_SIZE, S_ISGID, S_ISUID, S_IXGRP};

use super::Host;
use crate::abi::fs::{Change, FileKind};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, host_io};

impl Host {
    /// Refuses a mode that the host would not give to a file of this `kind`.
    ///
    /// A container's files are its image's, whose packages expect to set such bits. They are left
    /// out.
    pub(super) fn check_mode(&self, kind: FileKind, mode: u32) -> Result {
        let is_set_id = kind != FileKind::Directory && mode & (S_ISUID | S_ISGID) != 0;
        let is_container = || self.kernel.upgrade().is_some_and(|it| it.jobs.is_container());
        if is_set_id && !is_container() { Err(Errno::PERM) } else { Ok(()) }
    }
}

/// Takes from a file the set-ID bits and capabilities that a `write` would, before it is mapped for
/// writing. The host keeps them through a store to a mapping.
pub fn remove_privileges(file: &Handle) -> Result {
    let is_set_id = |mode| mode & S_ISUID != 0 || mode & (S_ISGID | S_IXGRP) == S_ISGID | S_IXGRP;
    let mode = host_io().metadata(file, b"")?.mode;
    if mode & 0o111 == 0 && !is_set_id(mode) {
        return Ok(());
    }
    // Neither call changes a byte. The first is for the file's owner, and the second for any
    // writer.
    let _ = host_io().change(file, Change::Owner { uid: None, gid: None }).or_else(|error| {
        if is_set_id(mode) {
            host_io().allocate(file, FALLOC_FL_KEEP_SIZE, 0, 1)
        } else {
            Err(error)
        }
    });
    if is_set_id(host_io().metadata(file, b"")?.mode) { Err(Errno::PERM) } else { Ok(()) }
}

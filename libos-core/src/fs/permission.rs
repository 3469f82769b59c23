//! Permission checks, like Linux's `inode_permission`; and who owns a new file.
//!
//! Where the host will judge an operation anyway, nothing is fetched here to judge it twice.

use alloc::sync::Arc;

use linux_raw_sys::general::{S_ISGID, S_ISVTX, S_IXGRP};

use super::{Dentry, Owner};
use crate::abi::fs::{Access, FileKind};
use crate::abi::{Errno, Result};
use crate::policy::Refusal;
use crate::process::{Capability, Credentials, Task};

impl Task {
    /// Whether the caller may have `access` to `dentry`. The host is asked too, if the file is its.
    pub fn permit(&self, dentry: &Dentry, access: Access) -> Result {
        dentry.permit(&self.credentials(), access)
    }

    /// Refuses a change to `dentry`, or to `name` in it, if that is read-only.
    pub(super) fn check_writable(&self, dentry: &Arc<Dentry>, name: &[u8]) -> Result {
        if !dentry.is_read_only(name) {
            return Ok(());
        }
        self.kernel.explain(|| Refusal::ReadOnly { path: dentry.path_to(name) });
        Err(Errno::ROFS)
    }

    pub(super) fn may_create(&self, directory: &Dentry) -> Result {
        directory.check_alive()?;
        directory.inode.permit(&self.credentials(), Access::WRITE | Access::EXECUTE)
    }

    /// Whether `victim` may be taken out of `directory` by a call that is meant for directories, or
    /// by one that is meant for anything else.
    pub(super) fn may_remove(
        &self,
        directory: &Dentry,
        victim: &Dentry,
        as_directory: bool,
    ) -> Result {
        let who = self.credentials();
        if !directory.inode.judged_by_host(&who) {
            let holder = directory.inode.metadata()?;
            who.permit(&holder, Access::WRITE | Access::EXECUTE)?;
            let is_guarded = holder.mode & S_ISVTX != 0 && !who.owns(&holder);
            if is_guarded && !who.owns(&victim.inode.metadata()?) {
                return Err(Errno::PERM);
            }
        }
        match (as_directory, victim.is_directory()) {
            (true, false) => Err(Errno::NOTDIR),
            (false, true) => Err(Errno::ISDIR),
            _ if victim.is_mount_point() => Err(Errno::BUSY),
            _ => Ok(()),
        }
    }

    /// The owner and the permissions of a file that the caller makes in `directory`.
    pub(super) fn new_owner(&self, directory: &Dentry, kind: FileKind, mode: u32) -> Result<Owner> {
        let who = self.credentials();
        let umask = if kind == FileKind::Symlink { 0 } else { self.directories().lock().umask };
        let mut owner = Owner { uid: who.uid.fs, gid: who.gid.fs, mode: mode & 0o7777 & !umask };
        if directory.inode.judged_by_host(&who) {
            return Ok(owner);
        }
        let holder = directory.inode.metadata()?;
        if holder.mode & S_ISGID != 0 {
            owner.gid = holder.gid;
            if kind == FileKind::Directory {
                owner.mode |= S_ISGID;
            } else if mode & S_IXGRP != 0 && !who.may_set_group_id(holder.gid) {
                owner.mode &= !S_ISGID;
            }
        }
        Ok(owner)
    }
}

impl Dentry {
    /// Whether `who` may have `access`, by the permission bits, the host and the mount.
    pub fn permit(&self, who: &Credentials, access: Access) -> Result {
        if access.contains(Access::WRITE) && self.is_read_only(b"") {
            return Err(Errno::ROFS);
        }
        self.inode.permit(who, access)?;
        self.inode.ask_host(access)
    }
}

impl Credentials {
    /// Whether a file of the group `gid` may keep its set-group-ID bit through a change.
    pub(super) fn may_set_group_id(&self, gid: u32) -> bool {
        self.in_group(gid) || self.has(Capability::FSETID)
    }
}

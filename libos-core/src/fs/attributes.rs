//! Changing a file's permissions, owners, times and length, like Linux's `notify_change`.

use alloc::sync::Arc;
use core::ops::ControlFlow::{Break, Continue};

use linux_raw_sys::general::{S_ISGID, S_ISUID, S_IXGRP};

use super::{Dentry, File, Use, Walk, WriteCountGuard};
use crate::abi::fs::{Access, AtFlags, Change, Fd, FileKind, Metadata, NewTime, OpenFlags};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::policy::Act;
use crate::process::{Capability, Credentials, Resource, Task};

impl Task {
    /// Changes the file that a call with `AT_*` flags means.
    pub fn change_at(&self, at: Fd, path: &[u8], flags: AtFlags, change: Change) -> Result {
        let (mut walk, start) = Walk::with(self, at, path, flags)?;
        walk.writing = true;
        let follow = !flags.contains(AtFlags::SYMLINK_NOFOLLOW);
        match walk.ask_host_or_finish(start, path, flags, |path| path.change(change, follow))? {
            Break(()) => Ok(()),
            Continue(dentry) => self.change(&dentry, change),
        }
    }

    pub fn change(&self, dentry: &Arc<Dentry>, change: Change) -> Result {
        match change {
            Change::Mode(mode) => self.change_mode(dentry, mode),
            Change::Owner { uid, gid } => self.change_owner(dentry, uid, gid),
            Change::Times { accessed, modified } => self.change_times(dentry, [accessed, modified]),
        }
    }

    fn change_mode(&self, dentry: &Arc<Dentry>, mode: u32) -> Result {
        self.check_writable(dentry, b"")?;
        if dentry.kind == FileKind::Symlink {
            return Err(Errno::OPNOTSUPP);
        }
        let (who, mut allowed) = (self.credentials(), 0o7777);
        if !dentry.inode.judged_by_host(&who) {
            let file = dentry.inode.metadata()?;
            if !who.owns(&file) {
                return Err(Errno::PERM);
            }
            if !who.may_set_group_id(file.gid) {
                allowed &= !S_ISGID;
            }
        }
        dentry.inode.change(Change::Mode(mode & allowed))?;
        self.kernel.note_file(Act::Written, dentry, b"");
        dentry.notify(InotifyMask::ATTRIB);
        Ok(())
    }

    fn change_owner(&self, dentry: &Arc<Dentry>, uid: Option<u32>, gid: Option<u32>) -> Result {
        self.check_writable(dentry, b"")?;
        let who = self.credentials();
        let by_host = dentry.inode.judged_by_host(&who);
        let is_to_caller =
            uid.is_none_or(|uid| uid == who.uid.fs) && gid.is_none_or(|gid| gid == who.gid.fs);
        if !(by_host && is_to_caller && dentry.inode.change(Change::Owner { uid, gid }).is_ok()) {
            self.judge_and_change_owner(&who, dentry, uid, gid)?;
        }
        self.kernel.note_file(Act::Written, dentry, b"");
        if uid.or(gid).is_some() {
            dentry.notify(InotifyMask::ATTRIB);
        }
        Ok(())
    }

    fn judge_and_change_owner(
        &self,
        who: &Credentials,
        dentry: &Dentry,
        uid: Option<u32>,
        gid: Option<u32>,
    ) -> Result {
        let file = dentry.inode.metadata()?;
        let (new_uid, new_gid) =
            (uid.filter(|&id| id != file.uid), gid.filter(|&id| id != file.gid));
        // The host knows of groups that the caller is in and the guest is not told of.
        let by_host = dentry.inode.judged_by_host(who);
        let is_owners_right = who.uid.fs == file.uid
            && new_uid.is_none()
            && new_gid.is_none_or(|gid| by_host || who.in_group(gid));
        if uid.or(gid).is_some() && !is_owners_right && !who.has(Capability::CHOWN) {
            return Err(Errno::PERM);
        }
        let mode = without_privileges(who, &file);
        if mode != file.mode && !who.owns(&file) {
            return Err(Errno::PERM);
        }
        dentry.inode.change(Change::Owner { uid: new_uid, gid: new_gid })?;
        if mode != file.mode {
            dentry.inode.change(Change::Mode(mode))?;
        }
        Ok(())
    }

    fn change_times(&self, dentry: &Arc<Dentry>, [accessed, modified]: [NewTime; 2]) -> Result {
        self.check_writable(dentry, b"")?;
        let who = self.credentials();
        if !dentry.inode.judged_by_host(&who) && !who.owns(&dentry.inode.metadata()?) {
            if (accessed, modified) != (NewTime::Now, NewTime::Now) {
                return Err(Errno::PERM);
            }
            self.permit(dentry, Access::WRITE)?;
        }
        dentry.inode.change(Change::Times { accessed, modified })?;
        self.kernel.note_file(Act::Written, dentry, b"");
        dentry.notify(match (accessed, modified) {
            (NewTime::Keep, _) => InotifyMask::MODIFY,
            (_, NewTime::Keep) => InotifyMask::ACCESS,
            _ => InotifyMask::ATTRIB,
        });
        Ok(())
    }

    pub fn truncate(&self, dentry: &Arc<Dentry>, length: u64) -> Result {
        match dentry.kind {
            FileKind::Regular => self.check_writable(dentry, b"")?,
            FileKind::Directory => return Err(Errno::ISDIR),
            _ => return Err(Errno::INVAL),
        }
        self.permit(dentry, Access::WRITE)?;
        let _writing = WriteCountGuard::claim(dentry, Use::Writing)?;
        self.break_leases(dentry, OpenFlags::TRUNC)?;
        self.set_length(dentry, length)
    }

    pub fn truncate_file(&self, file: &File, length: u64) -> Result {
        if file.dentry.kind != FileKind::Regular || !file.flags().writable() {
            return Err(Errno::INVAL);
        }
        self.set_length(&file.dentry, length)
    }

    fn set_length(&self, dentry: &Arc<Dentry>, length: u64) -> Result {
        if length > self.process.limit(Resource::FileSize) && length > dentry.inode.metadata()?.size
        {
            self.permit_file_size(length)?;
        }
        dentry.inode.truncate(length)?;
        self.kernel.note_file(Act::Written, dentry, b"");
        dentry.notify(InotifyMask::MODIFY);
        Ok(())
    }
}

/// The mode that `file` is left with when `who` changes its owners.
fn without_privileges(who: &Credentials, file: &Metadata) -> u32 {
    match file.kind {
        FileKind::Directory => file.mode,
        _ if file.mode & S_IXGRP == 0 && who.may_set_group_id(file.gid) => file.mode & !S_ISUID,
        _ => file.mode & !(S_ISUID | S_ISGID),
    }
}

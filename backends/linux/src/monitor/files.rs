//! Requests about files: changes of metadata, which Landlock cannot judge, and rare calls that
//! are kept off the seccomp list.
//!
//! Each is carried out with no capabilities, so the host gives the errors of an ordinary user.

use std::os::fd::OwnedFd;

use libos_core::abi::fs::{Change, NewTime, StatFs};
use libos_core::abi::lock::LockMode;
use libos_core::abi::xattr::Xattr;
use native_pal::protocol::{Answer, Special};
use rustix::fs::{
    AtFlags, FileType, FlockOperation, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW,
    UTIME_OMIT, Uid, chmod, chownat, flock, fstat, fstatfs, fstatvfs, mknodat, openat, symlinkat,
    utimensat,
};
use rustix::io::{Errno, Result};

use super::writable::{Writable, proc_path};
use crate::cache::is_sealed;
use crate::launch::{Identity, Process};
use crate::privilege::unprivileged;
use crate::view::View;

pub struct Files {
    writable: Writable,
    identity: Option<Identity>,
}

impl Files {
    pub fn new(view: View, identity: Option<Identity>) -> Self {
        Self { writable: Writable::new(view, identity.is_some()), identity }
    }

    pub fn change(&self, sandbox: &Process, file: &OwnedFd, change: Change) -> Result<Answer> {
        self.modify(sandbox, file, || match change {
            Change::Mode(mode) => set_mode(file, mode),
            Change::Owner { uid, gid } => {
                let (uid, gid) = self.host_ids(uid, gid);
                chownat(file, c"", uid, gid, AtFlags::EMPTY_PATH)
            }
            Change::Times { accessed, modified } => {
                let times =
                    Timestamps { last_access: time(accessed)?, last_modification: time(modified)? };
                utimensat(file, c"", &times, AtFlags::EMPTY_PATH)
            }
        })
    }

    pub fn create(
        &self,
        sandbox: &Process,
        directory: &OwnedFd,
        name: &[u8],
        entry: &Special,
    ) -> Result<Answer> {
        if name.contains(&b'/') {
            return Err(Errno::INVAL);
        }
        self.modify(sandbox, directory, || match *entry {
            Special::Symlink { ref target } => symlinkat(&target[..], directory, name),
            Special::Fifo { mode } => make_node(directory, name, FileType::Fifo, mode),
            Special::Socket { mode } => make_node(directory, name, FileType::Socket, mode),
        })
    }

    pub fn xattr(&self, sandbox: &Process, file: &OwnedFd, request: &Xattr) -> Result<Answer> {
        if request.is_change() && (!self.writable.includes(sandbox, file) || is_sealed(file)) {
            return Err(Errno::PERM);
        }
        unprivileged(|| super::xattr::serve(file, request)).map(Answer::Bytes)
    }

    fn modify(
        &self,
        sandbox: &Process,
        file: &OwnedFd,
        act: impl FnOnce() -> Result<()>,
    ) -> Result<Answer> {
        if !self.writable.includes(sandbox, file) {
            return Err(Errno::PERM);
        }
        unprivileged(act).map(|()| Answer::Done)
    }

    /// What the host calls IDs that the sandbox has named. As in `chown`, -1 is no ID.
    fn host_ids(&self, uid: Option<u32>, gid: Option<u32>) -> (Option<Uid>, Option<Gid>) {
        let uid = uid.filter(|&uid| uid != u32::MAX).map(|uid| match self.identity {
            Some(Identity { inside, outside, .. }) if uid == inside.uid => outside.uid,
            _ => uid,
        });
        let gid = gid.filter(|&gid| gid != u32::MAX).map(|gid| match self.identity {
            Some(Identity { inside, outside, .. }) if gid == inside.gid => outside.gid,
            _ => gid,
        });
        (uid.map(Uid::from_raw), gid.map(Gid::from_raw))
    }
}

pub fn file_system(file: &OwnedFd) -> Result<Answer> {
    let (status, portable) = (fstatfs(file)?, fstatvfs(file)?);
    Ok(Answer::FileSystem(StatFs {
        magic: status.f_type as u64,
        block_size: portable.f_bsize,
        blocks: portable.f_blocks,
        free_blocks: portable.f_bfree,
        available_blocks: portable.f_bavail,
        files: portable.f_files,
        free_files: portable.f_ffree,
        id: portable.f_fsid,
        name_max: portable.f_namemax,
        fragment_size: portable.f_frsize,
        flags: status.f_flags as u64,
        spare: [0; 4],
    }))
}

/// The lock belongs to the open file, so it outlasts the monitor's descriptor. It never waits.
pub fn lock(file: &OwnedFd, mode: Option<LockMode>) -> Result<Answer> {
    let operation = match mode {
        Some(LockMode::Shared) => FlockOperation::NonBlockingLockShared,
        Some(LockMode::Exclusive) => FlockOperation::NonBlockingLockExclusive,
        None => FlockOperation::NonBlockingUnlock,
    };
    flock(file, operation).map(|()| Answer::Done)
}

fn set_mode(file: &OwnedFd, mode: u32) -> Result<()> {
    let allowed = match FileType::from_raw_mode(fstat(file)?.st_mode) {
        FileType::Symlink => return Err(Errno::NOTSUP),
        FileType::Directory => 0o7777,
        // Its mode is what keeps a sandbox from writing to it.
        _ if is_sealed(file) => return Err(Errno::PERM),
        // A set-ID program would give the caller's rights to whoever ran it on the host.
        _ => 0o1777,
    };
    // `fchmod` does not take an `O_PATH` descriptor.
    chmod(proc_path(file), Mode::from_raw_mode(mode & allowed))
}

fn make_node(directory: &OwnedFd, name: &[u8], kind: FileType, mode: u32) -> Result<()> {
    mknodat(directory, name, kind, Mode::empty(), 0)?;
    // In two steps, so that the monitor's umask plays no part.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    set_mode(&openat(directory, name, flags, Mode::empty())?, mode)
}

fn time(time: NewTime) -> Result<Timespec> {
    match time {
        NewTime::Keep => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }),
        NewTime::Now => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        NewTime::At(time) if (0..1_000_000_000).contains(&time.nanos) => {
            Ok(Timespec { tv_sec: time.seconds, tv_nsec: time.nanos })
        }
        NewTime::At(_) => Err(Errno::INVAL),
    }
}

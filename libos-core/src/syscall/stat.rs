//! `stat`, `statx`, `statfs`, `access` and `readlink`.

use alloc::sync::Arc;
use core::ops::ControlFlow::{Break, Continue};

use linux_raw_sys::general as linux;

use super::argument::{known, only};
use crate::abi::fs::{Access, AtFlags, Fd, FileKind, Metadata, Stat, StatFs};
use crate::abi::stat::Statx;
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, Link, Walk};
use crate::guest::{Ptr, Sink, Str};
use crate::process::{Capability, Credentials, Ids, Task};

calls! {
    stat: Full,
    lstat: Full,
    fstat: Full,
    newfstatat: Full,
    statx: Partial("Reports the basic fields: no time of birth and no mount ID."),
    statfs: Full,
    fstatfs: Full,
    access: Full,
    faccessat: Full,
    faccessat2: Full,
    readlink: Full,
    readlinkat: Full,
}

/// Whether to ask a network file system's server, which is left to the host.
const SYNC_TYPE: AtFlags = AtFlags::from_bits_retain(linux::AT_STATX_SYNC_TYPE);

fn follows(flags: AtFlags) -> bool {
    !flags.contains(AtFlags::SYMLINK_NOFOLLOW)
}

/// Also gives the dentry, unless the host has answered alone. It never does for the root of a mount.
#[inline(always)]
fn describe(
    task: &Task,
    at: Fd,
    path: Str,
    flags: AtFlags,
) -> Result<(Option<Arc<Dentry>>, Metadata)> {
    only(flags, AtFlags::LOOKUP | AtFlags::NO_AUTOMOUNT | SYNC_TYPE)?;
    let may_be_empty = flags.contains(AtFlags::EMPTY_PATH);
    let path = if may_be_empty && path.is_null() { [].into() } else { path.path()? };
    if may_be_empty && path.is_empty() && at != Fd::CWD {
        let file = task.any_file(at)?;
        return Ok((Some(file.dentry.clone()), file.metadata()?));
    }
    let (mut walk, start) = Walk::with(task, at, &path, flags)?;
    match walk.ask_host_or_finish(start, &path, flags, |path| path.metadata(follows(flags)))? {
        Break(metadata) => Ok((None, metadata)),
        Continue(dentry) => {
            let metadata = walk.metadata.map_or_else(|| dentry.inode.metadata(), Ok)?;
            Ok((Some(dentry), metadata))
        }
    }
}

fn stat(task: &Task, path: Str, out: Ptr<Stat>) -> Result {
    newfstatat(task, Fd::CWD, path, out, AtFlags::empty())
}

fn lstat(task: &Task, path: Str, out: Ptr<Stat>) -> Result {
    newfstatat(task, Fd::CWD, path, out, AtFlags::SYMLINK_NOFOLLOW)
}

fn fstat(task: &Task, fd: Fd, out: Ptr<Stat>) -> Result {
    out.write(&task.any_file(fd)?.metadata()?.into())
}

fn newfstatat(task: &Task, at: Fd, path: Str, out: Ptr<Stat>, flags: AtFlags) -> Result {
    out.write(&describe(task, at, path, flags)?.1.into())
}

fn statx(task: &Task, at: Fd, path: Str, flags: AtFlags, mask: u32, out: Ptr<Statx>) -> Result {
    if mask & linux::STATX__RESERVED != 0 || flags.contains(SYNC_TYPE) {
        return Err(Errno::INVAL);
    }
    let (dentry, metadata) = describe(task, at, path, flags)?;
    let is_root =
        |dentry: Arc<Dentry>| dentry.is_mount_point() || Arc::ptr_eq(&dentry, &task.root());
    out.write(&Statx::new(metadata, dentry.is_some_and(is_root)))
}

fn file_system(dentry: &Dentry) -> Result<StatFs> {
    const READ_ONLY: u64 = 0x1;
    const NO_SET_ID: u64 = 0x2;
    const FLAGS_ARE_VALID: u64 = 0x20;
    let mut description = dentry.inode.file_system()?;
    description.flags |= FLAGS_ARE_VALID | NO_SET_ID;
    if dentry.mount.read_only {
        description.flags |= READ_ONLY;
    }
    Ok(description)
}

fn statfs(task: &Task, path: Str, out: Ptr<StatFs>) -> Result {
    out.write(&file_system(&*task.lookup(Fd::CWD, &path.path()?, true)?)?)
}

fn fstatfs(task: &Task, fd: Fd, out: Ptr<StatFs>) -> Result {
    out.write(&file_system(&task.any_file(fd)?.dentry)?)
}

fn access(task: &Task, path: Str, wanted: Access) -> Result {
    faccessat(task, Fd::CWD, path, wanted)
}

fn faccessat(task: &Task, at: Fd, path: Str, wanted: Access) -> Result {
    faccessat2(task, at, path, wanted, AtFlags::empty())
}

fn faccessat2(task: &Task, at: Fd, path: Str, wanted: Access, flags: AtFlags) -> Result {
    known(wanted)?;
    only(flags, AtFlags::LOOKUP | AtFlags::EACCESS)?;
    let mut who = task.credentials();
    if !flags.contains(AtFlags::EACCESS) {
        who = Arc::new(as_real_user(&who));
    }
    let path = path.path()?;
    let (mut walk, start) = Walk::with(task, at, &path, flags)?;
    walk.act_as(who.clone());
    match walk
        .ask_host_or_finish(start, &path, flags, |path| path.access(wanted, follows(flags)))?
    {
        Continue(dentry) if !wanted.is_empty() => dentry.permit(&who, wanted),
        _ => Ok(()),
    }
}

fn as_real_user(who: &Credentials) -> Credentials {
    Credentials {
        uid: Ids { fs: who.uid.real, ..who.uid },
        gid: Ids { fs: who.gid.real, ..who.gid },
        effective: if who.uid.real == 0 { who.permitted } else { Capability::empty() },
        ..who.clone()
    }
}

fn readlink(task: &Task, path: Str, out: Ptr<u8>, size: i32) -> Result<usize> {
    readlinkat(task, Fd::CWD, path, out, size)
}

fn readlinkat(task: &Task, at: Fd, path: Str, out: Ptr<u8>, size: i32) -> Result<usize> {
    if size <= 0 {
        return Err(Errno::INVAL);
    }
    let path = path.path()?;
    let (mut walk, start) = Walk::with(task, at, &path, AtFlags::LOOKUP)?;
    let target =
        match walk.ask_host_or_finish(start, &path, AtFlags::LOOKUP, |path| path.read_link())? {
            Break(target) => target,
            Continue(link) if link.kind != FileKind::Symlink => {
                return Err(if path.is_empty() { Errno::NOENT } else { Errno::INVAL });
            }
            Continue(link) => match link.inode.read_link(task)? {
                Link::Path(target) => target,
                Link::Jump(target) => target.label(&task.root()),
            },
        };
    Sink::guest(out, size as usize).write(&target)
}

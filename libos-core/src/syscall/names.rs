//! `mkdir`, `mknod`, `symlink`, `link`, `unlink` and `rename`.

use linux_raw_sys::general::S_IFMT;

use super::argument::{known, only};
use crate::abi::fs::{AtFlags, Fd, FileKind, RenameFlags};
use crate::abi::{Errno, Result};
use crate::fs::NewNode;
use crate::guest::Str;
use crate::process::Task;

calls! {
    mkdir: Full,
    mkdirat: Full,
    mknod: Partial("Makes no device on a host mount."),
    mknodat: Partial("Makes no device on a host mount."),
    symlink: Full,
    symlinkat: Full,
    link: Full,
    linkat: Full,
    rmdir: Full,
    unlink: Full,
    unlinkat: Full,
    rename: Full,
    renameat: Full,
    renameat2: Partial("No `RENAME_WHITEOUT`."),
}

fn mkdir(task: &Task, path: Str, mode: u32) -> Result {
    mkdirat(task, Fd::CWD, path, mode)
}

fn mkdirat(task: &Task, at: Fd, path: Str, mode: u32) -> Result {
    task.make_name(at, &path.path()?, NewNode::Directory, mode & 0o1777)
}

fn mknod(task: &Task, path: Str, mode: u32, device: u32) -> Result {
    mknodat(task, Fd::CWD, path, mode, device)
}

fn mknodat(task: &Task, at: Fd, path: Str, mode: u32, device: u32) -> Result {
    let node = match FileKind::of_mode(mode) {
        _ if mode & S_IFMT == 0 => NewNode::Regular,
        FileKind::Regular => NewNode::Regular,
        FileKind::Fifo => NewNode::Fifo,
        FileKind::Socket => NewNode::Socket,
        kind @ (FileKind::CharDevice | FileKind::BlockDevice) => {
            NewNode::Device(kind, device.into())
        }
        FileKind::Directory => return Err(Errno::PERM),
        FileKind::Symlink | FileKind::Unknown => return Err(Errno::INVAL),
    };
    task.make_name(at, &path.path()?, node, mode)
}

fn symlink(task: &Task, target: Str, path: Str) -> Result {
    symlinkat(task, target, Fd::CWD, path)
}

fn symlinkat(task: &Task, target: Str, at: Fd, path: Str) -> Result {
    let target = target.path()?;
    if target.is_empty() {
        return Err(Errno::NOENT);
    }
    task.make_name(at, &path.path()?, NewNode::Symlink(&target), 0o777)
}

fn link(task: &Task, old: Str, new: Str) -> Result {
    linkat(task, Fd::CWD, old, Fd::CWD, new, AtFlags::empty())
}

fn linkat(task: &Task, old_at: Fd, old: Str, new_at: Fd, new: Str, flags: AtFlags) -> Result {
    let mut lookup = only(flags, AtFlags::SYMLINK_FOLLOW | AtFlags::EMPTY_PATH)?;
    lookup.set(AtFlags::SYMLINK_NOFOLLOW, !flags.contains(AtFlags::SYMLINK_FOLLOW));
    task.link((old_at, &old.path()?), (new_at, &new.path()?), lookup)
}

fn rmdir(task: &Task, path: Str) -> Result {
    unlinkat(task, Fd::CWD, path, AtFlags::REMOVEDIR)
}

fn unlink(task: &Task, path: Str) -> Result {
    unlinkat(task, Fd::CWD, path, AtFlags::empty())
}

fn unlinkat(task: &Task, at: Fd, path: Str, flags: AtFlags) -> Result {
    if only(flags, AtFlags::REMOVEDIR)?.is_empty() {
        task.unlink(at, &path.path()?)
    } else {
        task.remove_directory(at, &path.path()?)
    }
}

fn rename(task: &Task, old: Str, new: Str) -> Result {
    renameat(task, Fd::CWD, old, Fd::CWD, new)
}

fn renameat(task: &Task, old_at: Fd, old: Str, new_at: Fd, new: Str) -> Result {
    renameat2(task, old_at, old, new_at, new, RenameFlags::empty())
}

fn renameat2(
    task: &Task,
    old_at: Fd,
    old: Str,
    new_at: Fd,
    new: Str,
    flags: RenameFlags,
) -> Result {
    if known(flags)?.contains(RenameFlags::NOREPLACE | RenameFlags::EXCHANGE) {
        return Err(Errno::INVAL);
    }
    task.rename((old_at, &old.path()?), (new_at, &new.path()?), flags)
}

//! `getdents`, `getcwd`, `chdir`, `chroot` and `umask`.

use alloc::sync::Arc;
use core::mem::replace;

use crate::abi::dirent::Layout;
use crate::abi::fs::{Access, Fd, PATH_MAX};
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, OpenDirectory};
use crate::guest::{Ptr, Sink, Str};
use crate::process::{Capability, Task};

calls! {
    getdents: Full,
    getdents64: Full,
    getcwd: Full,
    chdir: Full,
    fchdir: Full,
    chroot: Full,
    umask: Full,
}

fn read_entries(task: &Task, fd: Fd, layout: Layout, out: Ptr<u8>, size: u32) -> Result<usize> {
    let file = task.file(fd)?;
    let directory = file.downcast::<OpenDirectory>().ok_or(Errno::NOTDIR)?;
    directory.read_entries(task, layout, &mut Sink::guest(out, size as usize))
}

fn getdents(task: &Task, fd: Fd, out: Ptr<u8>, size: u32) -> Result<usize> {
    read_entries(task, fd, Layout::KindLast, out, size)
}

fn getdents64(task: &Task, fd: Fd, out: Ptr<u8>, size: u32) -> Result<usize> {
    read_entries(task, fd, Layout::KindFirst, out, size)
}

fn getcwd(task: &Task, out: Ptr<u8>, size: usize) -> Result<usize> {
    let (root, cwd) = (task.root(), task.cwd());
    if cwd.is_removed() {
        return Err(Errno::NOENT);
    }
    let prefix: &[u8] = if cwd.is_within(&root) { b"" } else { b"(unreachable)" };
    let path = [prefix, &cwd.path(&root), b"\0"].concat();
    match path.len() {
        length if length > PATH_MAX => Err(Errno::NAMETOOLONG),
        length if length > size => Err(Errno::RANGE),
        length => out.write_array(&path).map(|()| length),
    }
}

fn enterable(task: &Task, dentry: Arc<Dentry>) -> Result<Arc<Dentry>> {
    if !dentry.is_directory() {
        return Err(Errno::NOTDIR);
    }
    task.permit(&dentry, Access::EXECUTE)?;
    Ok(dentry)
}

fn chdir(task: &Task, path: Str) -> Result {
    let cwd = enterable(task, task.lookup(Fd::CWD, &path.path()?, true)?)?;
    task.directories().lock().set_cwd(cwd)
}

fn fchdir(task: &Task, fd: Fd) -> Result {
    let cwd = enterable(task, task.any_file(fd)?.dentry.clone())?;
    task.directories().lock().set_cwd(cwd)
}

fn chroot(task: &Task, path: Str) -> Result {
    let root = enterable(task, task.lookup(Fd::CWD, &path.path()?, true)?)?;
    if !task.credentials().has(Capability::SYS_CHROOT) {
        return Err(Errno::PERM);
    }
    task.directories().lock().set_root(root)
}

fn umask(task: &Task, mask: u32) -> Result<u32> {
    Ok(replace(&mut task.directories().lock().umask, mask & 0o777))
}

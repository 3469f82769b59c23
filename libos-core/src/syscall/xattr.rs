//! `getxattr`, `setxattr`, `listxattr` and `removexattr`.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general::{XATTR_CREATE, XATTR_REPLACE};
use zerocopy::{FromBytes, IntoBytes};

use super::argument::only;
use crate::abi::fs::{AtFlags, Fd};
use crate::abi::xattr::{NAME_MAX, SIZE_MAX, Xattr};
use crate::abi::{Errno, Result};
use crate::fs::Dentry;
use crate::guest::{Ptr, Str};
use crate::process::Task;

const LIMITS: &str =
    "No access control lists. A host mount has only `user.*` attributes, of up to 8 KiB.";

calls! {
    getxattr: Partial(LIMITS),
    lgetxattr: Partial(LIMITS),
    fgetxattr: Partial(LIMITS),
    setxattr: Partial(LIMITS),
    lsetxattr: Partial(LIMITS),
    fsetxattr: Partial(LIMITS),
    listxattr: Partial(LIMITS),
    llistxattr: Partial(LIMITS),
    flistxattr: Partial(LIMITS),
    removexattr: Partial(LIMITS),
    lremovexattr: Partial(LIMITS),
    fremovexattr: Partial(LIMITS),
    getxattrat: Partial(LIMITS),
    setxattrat: Partial(LIMITS),
    listxattrat: Partial(LIMITS),
    removexattrat: Partial(LIMITS),
}

/// The ways in which a call names its file.
enum Subject {
    Target(Str),
    Link(Str),
    Open(Fd),
    At(Fd, Str, AtFlags),
}

/// `struct xattr_args`
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Value {
    address: u64,
    size: u32,
    flags: u32,
}

impl Subject {
    fn find(self, task: &Task) -> Result<Arc<Dentry>> {
        match self {
            Self::Target(path) => task.lookup(Fd::CWD, &path.path()?, true),
            Self::Link(path) => task.lookup(Fd::CWD, &path.path()?, false),
            Self::Open(fd) => Ok(task.file(fd)?.dentry.clone()),
            Self::At(at, path, flags) => {
                let flags = only(flags, AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW)?;
                let absent = path.is_null() && flags.contains(AtFlags::EMPTY_PATH);
                task.find(at, &if absent { Vec::new() } else { path.path()? }, flags)
            }
        }
    }

    /// Copies out the answer to `request`; or, given no room at all, only tells its length.
    fn read(self, task: &Task, request: Xattr, out: Ptr<u8>, room: usize) -> Result<usize> {
        let bytes = task.xattr(&self.find(task)?, request)?;
        match bytes.len() {
            length if room == 0 => Ok(length),
            length if length <= room.min(SIZE_MAX) => out.write_array(&bytes).map(|()| length),
            _ if room >= SIZE_MAX => Err(Errno::TOOBIG),
            _ => Err(Errno::RANGE),
        }
    }

    fn get(self, task: &Task, name: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
        self.read(task, Xattr::Get { name: read_name(name)? }, out, room)
    }

    fn set(self, task: &Task, name: Str, value: Ptr<u8>, size: usize, flags: u32) -> Result {
        if flags & !(XATTR_CREATE | XATTR_REPLACE) != 0 {
            return Err(Errno::INVAL);
        }
        let name = read_name(name)?;
        if size > SIZE_MAX {
            return Err(Errno::TOOBIG);
        }
        let value = value.read_array(size)?;
        let (must_be_new, must_exist) = (flags & XATTR_CREATE != 0, flags & XATTR_REPLACE != 0);
        task.xattr(&self.find(task)?, Xattr::Set { name, value, must_be_new, must_exist }).map(drop)
    }

    fn remove(self, task: &Task, name: Str) -> Result {
        let name = read_name(name)?;
        task.xattr(&self.find(task)?, Xattr::Remove { name }).map(drop)
    }
}

fn read_name(name: Str) -> Result<Vec<u8>> {
    let name = name.read(NAME_MAX + 1, Errno::RANGE)?;
    if name.is_empty() { Err(Errno::RANGE) } else { Ok(name) }
}

fn getxattr(task: &Task, path: Str, name: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Target(path).get(task, name, out, room)
}

fn lgetxattr(task: &Task, path: Str, name: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Link(path).get(task, name, out, room)
}

fn fgetxattr(task: &Task, fd: Fd, name: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Open(fd).get(task, name, out, room)
}

fn setxattr(task: &Task, path: Str, name: Str, value: Ptr<u8>, size: usize, flags: u32) -> Result {
    Subject::Target(path).set(task, name, value, size, flags)
}

fn lsetxattr(task: &Task, path: Str, name: Str, value: Ptr<u8>, size: usize, flags: u32) -> Result {
    Subject::Link(path).set(task, name, value, size, flags)
}

fn fsetxattr(task: &Task, fd: Fd, name: Str, value: Ptr<u8>, size: usize, flags: u32) -> Result {
    Subject::Open(fd).set(task, name, value, size, flags)
}

fn listxattr(task: &Task, path: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Target(path).read(task, Xattr::List, out, room)
}

fn llistxattr(task: &Task, path: Str, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Link(path).read(task, Xattr::List, out, room)
}

fn flistxattr(task: &Task, fd: Fd, out: Ptr<u8>, room: usize) -> Result<usize> {
    Subject::Open(fd).read(task, Xattr::List, out, room)
}

fn removexattr(task: &Task, path: Str, name: Str) -> Result {
    Subject::Target(path).remove(task, name)
}

fn lremovexattr(task: &Task, path: Str, name: Str) -> Result {
    Subject::Link(path).remove(task, name)
}

fn fremovexattr(task: &Task, fd: Fd, name: Str) -> Result {
    Subject::Open(fd).remove(task, name)
}

fn getxattrat(
    task: &Task,
    at: Fd,
    path: Str,
    flags: AtFlags,
    name: Str,
    value: Ptr<Value>,
    size: usize,
) -> Result<usize> {
    let value = value.read_extensible(size, size_of::<Value>())?;
    if value.flags != 0 {
        return Err(Errno::INVAL);
    }
    Subject::At(at, path, flags).get(task, name, Ptr::new(value.address), value.size as usize)
}

fn setxattrat(
    task: &Task,
    at: Fd,
    path: Str,
    flags: AtFlags,
    name: Str,
    value: Ptr<Value>,
    size: usize,
) -> Result {
    let value = value.read_extensible(size, size_of::<Value>())?;
    Subject::At(at, path, flags).set(
        task,
        name,
        Ptr::new(value.address),
        value.size as usize,
        value.flags,
    )
}

fn listxattrat(
    task: &Task,
    at: Fd,
    path: Str,
    flags: AtFlags,
    out: Ptr<u8>,
    room: usize,
) -> Result<usize> {
    Subject::At(at, path, flags).read(task, Xattr::List, out, room)
}

fn removexattrat(task: &Task, at: Fd, path: Str, flags: AtFlags, name: Str) -> Result {
    Subject::At(at, path, flags).remove(task, name)
}

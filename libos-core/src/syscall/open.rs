//! `open`, `creat`, `openat` and `openat2`.

use super::argument::known;
use crate::abi::fs::{Fd, OpenFlags, ResolveFlags};
use crate::abi::stat::OpenHow;
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Str};
use crate::process::Task;

calls! {
    open: Full,
    creat: Full,
    openat: Partial("On a host mount `O_TMPFILE` needs `O_EXCL`, and `O_DIRECT` is ignored."),
    openat2: Full,
}

fn open(task: &Task, path: Str, flags: OpenFlags, mode: u32) -> Result<Fd> {
    openat(task, Fd::CWD, path, flags, mode)
}

fn creat(task: &Task, path: Str, mode: u32) -> Result<Fd> {
    open(task, path, OpenFlags::CREAT | OpenFlags::WRONLY | OpenFlags::TRUNC, mode)
}

fn openat(task: &Task, at: Fd, path: Str, flags: OpenFlags, mode: u32) -> Result<Fd> {
    open_descriptor(task, at, path, flags, mode, ResolveFlags::empty())
}

fn openat2(task: &Task, at: Fd, path: Str, how: Ptr<OpenHow>, size: usize) -> Result<Fd> {
    let how = how.read_extensible(size, size_of::<OpenHow>())?;
    let narrow = |value: u64| u32::try_from(value).map_err(|_| Errno::INVAL);
    let flags = known(OpenFlags::from_bits_retain(narrow(how.flags)?))?;
    let resolve = known(ResolveFlags::from_bits_retain(narrow(how.resolve)?))?;
    let creating = OpenFlags::CREAT | OpenFlags::TMPFILE;
    if how.mode > if flags.intersects(creating) { 0o7777 } else { 0 }
        || resolve.contains(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT)
        || flags.contains(OpenFlags::PATH) && !OpenFlags::FOR_PATH.contains(flags)
    {
        return Err(Errno::INVAL);
    }
    if resolve.contains(ResolveFlags::CACHED) && flags.intersects(creating | OpenFlags::TRUNC) {
        return Err(Errno::AGAIN);
    }
    open_descriptor(task, at, path, flags, how.mode as u32, resolve)
}

fn open_descriptor(
    task: &Task,
    at: Fd,
    path: Str,
    flags: OpenFlags,
    mode: u32,
    resolve: ResolveFlags,
) -> Result<Fd> {
    let (path, fd) = (path.path()?, task.reserve_fd()?);
    let file = task.open(at, &path, flags, mode, resolve)?;
    Ok(fd.install(file, flags.contains(OpenFlags::CLOEXEC)))
}

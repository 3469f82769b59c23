//! `chmod`, `chown`, `utimensat`, `truncate` and `sync`.

use linux_raw_sys::general::{UTIME_NOW, UTIME_OMIT};

use super::argument::only;
use crate::abi::fs::{AtFlags, Change, Fd, NewTime};
use crate::abi::time::{Timespec, Timeval};
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Str};
use crate::pal::host_io;
use crate::process::Task;

const OWN_FILES_ONLY: &str = "A host file cannot be given to another user.";
const NO_SET_ID: &str = "A host file cannot be made set-user-ID or set-group-ID.";

calls! {
    chmod: Partial(NO_SET_ID),
    fchmod: Partial(NO_SET_ID),
    fchmodat: Partial(NO_SET_ID),
    fchmodat2: Partial(NO_SET_ID),
    chown: Partial(OWN_FILES_ONLY),
    lchown: Partial(OWN_FILES_ONLY),
    fchown: Partial(OWN_FILES_ONLY),
    fchownat: Partial(OWN_FILES_ONLY),
    utime: Full,
    utimes: Full,
    futimesat: Full,
    utimensat: Full,
    truncate: Full,
    ftruncate: Full,
    sync: Full,
    syncfs: Full,
}

fn change_at(task: &Task, at: Fd, path: Str, flags: AtFlags, change: Change) -> Result {
    only(flags, AtFlags::LOOKUP)?;
    task.change_at(at, &path.path()?, flags, change)
}

fn chmod(task: &Task, path: Str, mode: u32) -> Result {
    fchmodat(task, Fd::CWD, path, mode)
}

fn fchmod(task: &Task, fd: Fd, mode: u32) -> Result {
    task.change(&task.file(fd)?.dentry, Change::Mode(mode))
}

fn fchmodat(task: &Task, at: Fd, path: Str, mode: u32) -> Result {
    fchmodat2(task, at, path, mode, AtFlags::empty())
}

fn fchmodat2(task: &Task, at: Fd, path: Str, mode: u32, flags: AtFlags) -> Result {
    change_at(task, at, path, flags, Change::Mode(mode & 0o7777))
}

fn new_owner(uid: u32, gid: u32) -> Change {
    let [uid, gid] = [uid, gid].map(|id| (id != u32::MAX).then_some(id));
    Change::Owner { uid, gid }
}

fn chown(task: &Task, path: Str, uid: u32, gid: u32) -> Result {
    fchownat(task, Fd::CWD, path, uid, gid, AtFlags::empty())
}

fn lchown(task: &Task, path: Str, uid: u32, gid: u32) -> Result {
    fchownat(task, Fd::CWD, path, uid, gid, AtFlags::SYMLINK_NOFOLLOW)
}

fn fchown(task: &Task, fd: Fd, uid: u32, gid: u32) -> Result {
    task.change(&task.file(fd)?.dentry, new_owner(uid, gid))
}

fn fchownat(task: &Task, at: Fd, path: Str, uid: u32, gid: u32, flags: AtFlags) -> Result {
    change_at(task, at, path, flags, new_owner(uid, gid))
}

fn new_time(time: Timespec) -> Result<NewTime> {
    match u32::try_from(time.nanos) {
        Ok(UTIME_NOW) => Ok(NewTime::Now),
        Ok(UTIME_OMIT) => Ok(NewTime::Keep),
        Ok(..1_000_000_000) => Ok(NewTime::At(time)),
        _ => Err(Errno::INVAL),
    }
}

/// With no `path`, the file is `at` itself. With no `times`, both become the present.
fn set_times(
    task: &Task,
    at: Fd,
    path: Str,
    times: Option<[Timespec; 2]>,
    flags: AtFlags,
) -> Result {
    let [accessed, modified] = times.map_or([Ok(NewTime::Now); 2], |both| both.map(new_time));
    let change = accessed.and_then(|accessed| Ok(Change::Times { accessed, modified: modified? }));
    if path.is_null() && at != Fd::CWD {
        only(flags, AtFlags::empty())?;
        return task.change(&task.file(at)?.dentry, change?);
    }
    match change {
        Ok(change) => change_at(task, at, path, flags, change),
        // An error in the path comes first.
        Err(error) => task.find(at, &path.path()?, only(flags, AtFlags::LOOKUP)?).and(Err(error)),
    }
}

fn utime(task: &Task, path: Str, times: Ptr<[i64; 2]>) -> Result {
    let times =
        times.read_optional()?.map(|both| both.map(|seconds| Timespec { seconds, nanos: 0 }));
    set_times(task, Fd::CWD, path, times, AtFlags::empty())
}

fn utimes(task: &Task, path: Str, times: Ptr<[Timeval; 2]>) -> Result {
    futimesat(task, Fd::CWD, path, times)
}

fn futimesat(task: &Task, at: Fd, path: Str, times: Ptr<[Timeval; 2]>) -> Result {
    let times = times.read_optional()?;
    if times.iter().flatten().any(|time| !(0..1_000_000).contains(&time.micros)) {
        return Err(Errno::INVAL);
    }
    let finer = |Timeval { seconds, micros }| Timespec { seconds, nanos: micros * 1000 };
    set_times(task, at, path, times.map(|both| both.map(finer)), AtFlags::empty())
}

fn utimensat(task: &Task, at: Fd, path: Str, times: Ptr<[Timespec; 2]>, flags: AtFlags) -> Result {
    let times = times.read_optional()?;
    if times.is_some_and(|both| both.map(new_time) == [Ok(NewTime::Keep); 2]) {
        return Ok(());
    }
    set_times(task, at, path, times, flags)
}

fn truncate(task: &Task, path: Str, length: i64) -> Result {
    let length = length.try_into().map_err(|_| Errno::INVAL)?;
    task.truncate(&task.find_to_change(Fd::CWD, &path.path()?, AtFlags::empty())?, length)
}

fn ftruncate(task: &Task, fd: Fd, length: i64) -> Result {
    let length = length.try_into().map_err(|_| Errno::INVAL)?;
    task.truncate_file(&*task.file(fd)?, length)
}

fn sync(task: &Task) -> Result {
    // The call has no way to fail.
    let _ = task.kernel.vaults.sync(None);
    host_io().sync_file_system(None).or(Ok(()))
}

fn syncfs(task: &Task, fd: Fd) -> Result {
    let inode = task.file(fd)?.dentry.inode.clone();
    task.kernel.vaults.sync(Some(inode.id().device))?;
    inode.sync_file_system()
}

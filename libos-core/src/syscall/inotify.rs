//! `inotify_init`, `inotify_add_watch` and `inotify_rm_watch`.

use alloc::boxed::Box;

use super::argument::{known, only};
use crate::abi::fs::{Access, Fd, OpenFlags};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::fs::{AnonInode, File, Inotify};
use crate::guest::Str;
use crate::process::Task;

calls! {
    inotify_init: Full,
    inotify_init1: Full,
    inotify_add_watch: Partial("Programs outside the sandbox are heard when they change a file, but not when they open or read it."),
    inotify_rm_watch: Full,
}

flag_arguments!(InotifyMask);

fn inotify_init(task: &Task) -> Result<Fd> {
    inotify_init1(task, OpenFlags::empty())
}

fn inotify_init1(task: &Task, flags: OpenFlags) -> Result<Fd> {
    only(flags, OpenFlags::CLOEXEC | OpenFlags::NONBLOCK)?;
    let instance = Box::new(Inotify::new(&task.kernel.watches)?);
    let file = File::new(AnonInode::dentry(task, "inotify"), instance, flags);
    task.install(file, flags.contains(OpenFlags::CLOEXEC))
}

fn inotify_add_watch(task: &Task, fd: Fd, path: Str, mask: InotifyMask) -> Result<i32> {
    if known(mask)?.is_empty() {
        return Err(Errno::INVAL);
    }
    let file = task.file(fd)?;
    if mask.contains(InotifyMask::MASK_ADD | InotifyMask::MASK_CREATE) {
        return Err(Errno::INVAL);
    }
    let instance = file.downcast::<Inotify>().ok_or(Errno::INVAL)?;
    let dentry = task.lookup(Fd::CWD, &path.path()?, !mask.contains(InotifyMask::DONT_FOLLOW))?;
    if mask.contains(InotifyMask::ONLYDIR) && !dentry.is_directory() {
        return Err(Errno::NOTDIR);
    }
    task.permit(&dentry, Access::READ)?;
    instance.watch(&task.kernel, &dentry, mask)
}

fn inotify_rm_watch(task: &Task, fd: Fd, number: i32) -> Result {
    task.file(fd)?.downcast::<Inotify>().ok_or(Errno::INVAL)?.unwatch(number)
}

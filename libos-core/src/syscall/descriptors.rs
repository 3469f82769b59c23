//! Closing, copying and controlling descriptors.

use linux_raw_sys::{general as linux, ioctl as request};

use super::argument::{known, only};
use crate::abi::fs::{Fd, OpenFlags, Whence};
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::Ptr;
use crate::process::{Resource, Task};

calls! {
    close: Full,
    close_range: Full,
    dup: Full,
    dup2: Full,
    dup3: Full,
    fcntl: Partial("No locks, leases or signals."),
    ioctl: Partial("The requests of terminals, sockets and pipes, and those for any file."),
}

bitflags::bitflags! {
    /// `CLOSE_RANGE_*`
    #[derive(Clone, Copy)]
    struct CloseFlags: u32 {
        const UNSHARE = 2;
        const CLOEXEC = 4;
    }
}

flag_arguments!(CloseFlags);

fn close(task: &Task, fd: Fd) -> Result {
    task.resources.borrow().files.close(fd)
}

fn close_range(task: &Task, first: u32, last: u32, flags: CloseFlags) -> Result {
    known(flags)?;
    if first > last {
        return Err(Errno::INVAL);
    }
    if flags.contains(CloseFlags::UNSHARE) {
        task.unshare_files();
    }
    if flags.contains(CloseFlags::CLOEXEC) {
        task.files().set_close_on_exec(first..=last, true);
    } else {
        task.files().close_where(|fd, _| (first..=last).contains(&(fd.0 as u32)));
    }
    Ok(())
}

fn dup(task: &Task, old: Fd) -> Result<Fd> {
    task.install(task.files().get_any(old)?, false)
}

fn dup2(task: &Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new {
        return task.files().get_any(old).map(|_| new);
    }
    dup3(task, old, new, OpenFlags::empty())
}

fn dup3(task: &Task, old: Fd, new: Fd, flags: OpenFlags) -> Result<Fd> {
    only(flags, OpenFlags::CLOEXEC)?;
    if old == new {
        return Err(Errno::INVAL);
    }
    if u64::from(new.0 as u32) >= task.process.limit(Resource::OpenFiles) {
        return Err(Errno::BADF);
    }
    let files = task.files();
    files.replace(new, files.get_any(old)?, flags.contains(OpenFlags::CLOEXEC));
    Ok(new)
}

fn fcntl(task: &Task, fd: Fd, command: u32, argument: u64) -> Result<u64> {
    let files = task.files();
    let file = files.get_any(fd)?;
    let number = argument as u32;
    match command {
        linux::F_DUPFD | linux::F_DUPFD_CLOEXEC => {
            let limit = task.process.limit(Resource::OpenFiles) as usize;
            if number as usize >= limit {
                return Err(Errno::INVAL);
            }
            let new = files.insert(file, command != linux::F_DUPFD, number as usize, limit)?;
            Ok(new.0 as u64)
        }
        linux::F_GETFD => Ok(files.close_on_exec(fd)?.into()),
        linux::F_SETFD => set_close_on_exec(task, fd, number & linux::FD_CLOEXEC != 0).map(|()| 0),
        linux::F_GETFL => Ok(file.flags().bits().into()),
        _ if file.flags().contains(OpenFlags::PATH) => Err(Errno::BADF),
        linux::F_SETFL => set_flags(task, &file, OpenFlags::from_bits_retain(number)).map(|()| 0),
        _ => file.ops.fcntl(task, command, argument).unwrap_or(Err(match command {
            linux::F_GETPIPE_SZ | linux::F_SETPIPE_SZ => Errno::BADF,
            _ => Errno::INVAL,
        })),
    }
}

fn set_close_on_exec(task: &Task, fd: Fd, close: bool) -> Result {
    let was_open = task.files().set_close_on_exec(fd.0 as u32..=fd.0 as u32, close);
    if was_open { Ok(()) } else { Err(Errno::BADF) }
}

fn set_flags(task: &Task, file: &File, new: OpenFlags) -> Result {
    let added = new - file.flags();
    if added.contains(OpenFlags::NOATIME) && !task.credentials().owns(&file.metadata()?) {
        return Err(Errno::PERM);
    }
    let settable = OpenFlags::APPEND | OpenFlags::NONBLOCK | OpenFlags::DIRECT | OpenFlags::NOATIME;
    file.set_flags(settable, new);
    Ok(())
}

fn ioctl(task: &Task, fd: Fd, request: u32, argument: u64) -> Result<u64> {
    let file = task.file(fd)?;
    let number = Ptr::<i32>::new(argument);
    let chosen = |flag| Ok(if number.read()? == 0 { OpenFlags::empty() } else { flag });
    match request {
        request::FIOCLEX => set_close_on_exec(task, fd, true)?,
        request::FIONCLEX => set_close_on_exec(task, fd, false)?,
        request::FIONBIO => file.set_flags(OpenFlags::NONBLOCK, chosen(OpenFlags::NONBLOCK)?),
        request::FIONREAD if file.is_regular() => {
            let unread = file.metadata()?.size.wrapping_sub(file.seek(0, Whence::Current)?);
            number.write(&(unread as i32))?;
        }
        _ => return file.ops.ioctl(task, request, argument),
    }
    Ok(0)
}

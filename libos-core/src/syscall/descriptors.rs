//! `close`, `dup`, `fcntl` and `ioctl`.

use linux_raw_sys::{general as linux, ioctl as request};

use super::argument::{known, only};
use super::locks::lock_records;
use crate::abi::fs::{Fd, FileKind, OpenFlags, Whence};
use crate::abi::inotify::Notices;
use crate::abi::lock::LockMode;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::fs::sigio::Recipient;
use crate::guest::Ptr;
use crate::process::{Resource, Task};

calls! {
    close: Full,
    close_range: Full,
    dup: Full,
    dup2: Full,
    dup3: Full,
    fcntl: Partial("Leases, `F_NOTIFY` and `O_ASYNC` see only what happens in the sandbox."),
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
    task.install(task.any_file(old)?, false)
}

fn dup2(task: &Task, old: Fd, new: Fd) -> Result<Fd> {
    if old == new {
        return task.any_file(old).map(|_| new);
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
    files.replace(new, files.get_any(old)?, flags.contains(OpenFlags::CLOEXEC))?;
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
        linux::F_SETFL => {
            set_flags(task, fd, &file, OpenFlags::from_bits_retain(number)).map(|()| 0)
        }
        linux::F_GETLK..=linux::F_SETLKW | linux::F_OFD_GETLK..=linux::F_OFD_SETLKW => {
            lock_records(task, fd, &file, command, Ptr::new(argument)).map(|()| 0)
        }
        linux::F_GETLEASE => Ok(LockMode::number(file.lease(task)).into()),
        linux::F_SETLEASE => file.set_lease(task, fd, LockMode::from_number(number)?).map(|()| 0),
        linux::F_NOTIFY => {
            file.add_dnotify(task, fd, Notices::from_bits_retain(number)).map(|()| 0)
        }
        linux::F_GETOWN => Ok(owner(task, &file) as u64),
        linux::F_SETOWN => set_owner(task, &file, number as i32).map(|()| 0),
        linux::F_GETOWN_EX => get_typed_owner(task, &file, Ptr::new(argument)).map(|()| 0),
        linux::F_SETOWN_EX => set_typed_owner(task, &file, Ptr::new(argument)).map(|()| 0),
        linux::F_GETSIG => Ok(file.sigio.sender(task).signal().map_or(0, Signal::number) as u64),
        linux::F_SETSIG => {
            file.sigio.sender(task).set_signal(Signal::optional(number as i32)?);
            Ok(0)
        }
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

fn set_flags(task: &Task, fd: Fd, file: &File, new: OpenFlags) -> Result {
    let added = new - file.flags();
    if added.contains(OpenFlags::NOATIME) && !task.credentials().owns(&file.metadata()?) {
        return Err(Errno::PERM);
    }
    let settable = OpenFlags::APPEND | OpenFlags::NONBLOCK | OpenFlags::DIRECT | OpenFlags::NOATIME;
    file.set_flags(settable, new);
    if (new ^ file.flags()).contains(OpenFlags::ASYNC) {
        file.set_async(task, fd, new.contains(OpenFlags::ASYNC));
    }
    Ok(())
}

/// Who gets the file's signals. A process group is negative.
fn owner(task: &Task, file: &File) -> i32 {
    match file.sigio.sender(task).recipient(&task.kernel) {
        Recipient::Thread(id) | Recipient::Process(id) => id,
        Recipient::Group(id) => -id,
    }
}

fn set_owner(task: &Task, file: &File, id: i32) -> Result {
    let recipient = match id {
        0.. => Recipient::Process(id),
        _ => Recipient::Group(id.checked_neg().ok_or(Errno::INVAL)?),
    };
    file.sigio.sender(task).set_recipient(task, recipient)
}

/// `place` is a `struct f_owner_ex`.
fn get_typed_owner(task: &Task, file: &File, place: Ptr<[u32; 2]>) -> Result {
    place.write(&match file.sigio.sender(task).recipient(&task.kernel) {
        Recipient::Thread(id) => [linux::F_OWNER_TID, id as u32],
        Recipient::Process(id) => [linux::F_OWNER_PID, id as u32],
        Recipient::Group(id) => [linux::F_OWNER_PGRP, id as u32],
    })
}

fn set_typed_owner(task: &Task, file: &File, place: Ptr<[u32; 2]>) -> Result {
    let recipient = match place.read()? {
        [linux::F_OWNER_TID, id] => Recipient::Thread(id as i32),
        [linux::F_OWNER_PID, id] => Recipient::Process(id as i32),
        [linux::F_OWNER_PGRP, id] => Recipient::Group(id as i32),
        _ => return Err(Errno::INVAL),
    };
    file.sigio.sender(task).set_recipient(task, recipient)
}

fn ioctl(task: &Task, fd: Fd, request: u32, argument: u64) -> Result<u64> {
    let file = task.file(fd)?;
    let number = Ptr::<i32>::new(argument);
    let chosen = |flag| Ok(if number.read()? == 0 { OpenFlags::empty() } else { flag });
    let is_socket = file.dentry.kind == FileKind::Socket;
    match request {
        request::FIOCLEX => set_close_on_exec(task, fd, true)?,
        request::FIONCLEX => set_close_on_exec(task, fd, false)?,
        request::FIONBIO => file.set_flags(OpenFlags::NONBLOCK, chosen(OpenFlags::NONBLOCK)?),
        request::FIOASYNC => {
            let on = number.read()? != 0;
            if !file.set_async(task, fd, on) && on {
                return Err(Errno::NOTTY);
            }
        }
        request::FIOGETOWN | request::SIOCGPGRP if is_socket => {
            number.write(&owner(task, &file))?
        }
        request::FIOSETOWN | request::SIOCSPGRP if is_socket => {
            set_owner(task, &file, number.read()?)?
        }
        request::FIONREAD if file.is_regular() => {
            let unread = file.metadata()?.size.wrapping_sub(file.seek(0, Whence::Current)?);
            number.write(&(unread as i32))?;
        }
        _ => return file.ops.ioctl(task, request, argument),
    }
    Ok(0)
}

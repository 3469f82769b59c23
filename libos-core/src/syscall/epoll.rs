//! `epoll_create`, `epoll_ctl` and `epoll_wait`.

use core::time::Duration;

use linux_raw_sys::general as linux;

use super::argument::only;
use super::poll::{milliseconds, use_mask};
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::poll::EpollEvent;
use crate::abi::signal::SigSet;
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::event::deadline;
use crate::event::epoll::{Epoll, Operation, control};
use crate::guest::Ptr;
use crate::process::Task;

calls! {
    epoll_create: Full,
    epoll_create1: Full,
    epoll_ctl: Partial("News from the host wakes every `EPOLLEXCLUSIVE` instance, as the manual allows."),
    epoll_wait: Full,
    epoll_pwait: Full,
    epoll_pwait2: Full,
}

fn epoll_create(task: &Task, size: i32) -> Result<Fd> {
    if size > 0 { epoll_create1(task, OpenFlags::empty()) } else { Err(Errno::INVAL) }
}

fn epoll_create1(task: &Task, flags: OpenFlags) -> Result<Fd> {
    task.install_anonymous("[eventpoll]", Epoll::default(), only(flags, OpenFlags::CLOEXEC)?)
}

fn epoll_ctl(task: &Task, instance: Fd, operation: u32, fd: Fd, event: Ptr<EpollEvent>) -> Result {
    let operation = match operation {
        linux::EPOLL_CTL_ADD => Operation::Add(event.read()?.into()),
        linux::EPOLL_CTL_MOD => Operation::Change(event.read()?.into()),
        linux::EPOLL_CTL_DEL => Operation::Remove,
        _ => return Err(Errno::INVAL),
    };
    control(task, &task.file(instance)?, operation, fd, &task.file(fd)?)
}

fn epoll_wait(
    task: &Task,
    fd: Fd,
    events: Ptr<EpollEvent>,
    room: i32,
    timeout: i32,
) -> Result<usize> {
    wait(task, fd, events, room, milliseconds(timeout))
}

fn epoll_pwait(
    task: &Task,
    fd: Fd,
    events: Ptr<EpollEvent>,
    room: i32,
    timeout: i32,
    mask: Ptr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    use_mask(task, mask, mask_size)?;
    wait(task, fd, events, room, milliseconds(timeout))
}

fn epoll_pwait2(
    task: &Task,
    fd: Fd,
    events: Ptr<EpollEvent>,
    room: i32,
    timeout: Ptr<Timespec>,
    mask: Ptr<SigSet>,
    mask_size: usize,
) -> Result<usize> {
    let timeout = timeout.read_optional()?.map(Timespec::duration).transpose()?;
    use_mask(task, mask, mask_size)?;
    wait(task, fd, events, room, timeout)
}

fn wait(
    task: &Task,
    fd: Fd,
    events: Ptr<EpollEvent>,
    room: i32,
    timeout: Option<Duration>,
) -> Result<usize> {
    const MAX_ROOM: i32 = i32::MAX / size_of::<EpollEvent>() as i32;
    let file = task.file(fd)?;
    let epoll = file.downcast::<Epoll>().filter(|_| (1..=MAX_ROOM).contains(&room));
    epoll.ok_or(Errno::INVAL)?.wait(task, events, room as usize, deadline(task, timeout))
}

//! `mq_open`, `mq_timedsend`, `mq_timedreceive` and `mq_notify`: POSIX message queues.

use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use crate::abi::fs::{Fd, NAME_MAX, OpenFlags};
use crate::abi::ipc::QueueAttributes;
use crate::abi::signal::Signal;
use crate::abi::time::{SigEvent, Timespec};
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::{Ptr, Str};
use crate::ipc::mqueue::{Blocking, Cookie, Notification, OpenQueue, QueueLimits};
use crate::process::Task;
use crate::time::Instant;

calls! {
    mq_open: Partial("Queues do not appear in `/dev/mqueue`."),
    mq_unlink: Full,
    mq_timedsend: Full,
    mq_timedreceive: Full,
    mq_getsetattr: Full,
    mq_notify: Full,
}

/// `MQ_PRIO_MAX`
const PRIORITIES: u32 = 32768;

/// A queue's name. The C library has taken off its leading slash.
fn read_name(name: Str) -> Result<Vec<u8>> {
    let name = name.read(NAME_MAX + 1, Errno::NAMETOOLONG)?;
    match &name[..] {
        b"" => Err(Errno::NOENT),
        text if text.contains(&b'/') || text == b"." || text == b".." => Err(Errno::ACCES),
        _ => Ok(name),
    }
}

/// The queue that `file` is, if its access mode is `suitable`.
fn queue(file: &File, suitable: fn(OpenFlags) -> bool) -> Result<&OpenQueue> {
    file.downcast().filter(|_| suitable(file.flags())).ok_or(Errno::BADF)
}

fn blocking(file: &File, deadline: Ptr<Timespec>) -> Result<Blocking> {
    let deadline = deadline.read_optional()?.map(Timespec::duration).transpose()?;
    if file.flags().contains(OpenFlags::NONBLOCK) {
        return Ok(Blocking::None);
    }
    Ok(Blocking::Until(deadline.map(Instant::at_real_time)))
}

/// `mq_open(2)`
fn mq_open(
    task: &Task,
    name: Str,
    flags: OpenFlags,
    mode: u32,
    attributes: Ptr<QueueAttributes>,
) -> Result<Fd> {
    let limits = attributes.read_optional()?.map_or(QueueLimits::USUAL, |given| QueueLimits {
        capacity: given.capacity as usize,
        message_size: given.message_size as usize,
    });
    let mode = mode & 0o7777 & !task.directories().lock().umask;
    let (name, fd) = (read_name(name)?, task.reserve_fd()?);
    Ok(fd.install(task.kernel.message_queues.open(task, &name, flags, (mode, limits))?, true))
}

/// `mq_unlink(2)`
fn mq_unlink(task: &Task, name: Str) -> Result {
    task.kernel.message_queues.unlink(task, &read_name(name)?)
}

/// `mq_timedsend(2)`
fn mq_timedsend(
    task: &Task,
    fd: Fd,
    text: Ptr<u8>,
    length: usize,
    priority: u32,
    deadline: Ptr<Timespec>,
) -> Result {
    if priority >= PRIORITIES {
        return Err(Errno::INVAL);
    }
    let file = task.file(fd)?;
    let (blocking, queue) = (blocking(&file, deadline)?, queue(&file, OpenFlags::writable)?);
    if length > queue.limits().message_size {
        return Err(Errno::MSGSIZE);
    }
    queue.send(task, text.read_array(length)?, priority, blocking)
}

/// `mq_timedreceive(2)`
fn mq_timedreceive(
    task: &Task,
    fd: Fd,
    into: Ptr<u8>,
    room: usize,
    priority: Ptr<u32>,
    deadline: Ptr<Timespec>,
) -> Result<usize> {
    let file = task.file(fd)?;
    let (blocking, queue) = (blocking(&file, deadline)?, queue(&file, OpenFlags::readable)?);
    if room < queue.limits().message_size {
        return Err(Errno::MSGSIZE);
    }
    let (text, its_priority) = queue.receive(task, blocking)?;
    priority.write_optional(&its_priority)?;
    into.write_array(&text)?;
    Ok(text.len())
}

/// `mq_getsetattr(2)`
fn mq_getsetattr(
    task: &Task,
    fd: Fd,
    new: Ptr<QueueAttributes>,
    old: Ptr<QueueAttributes>,
) -> Result {
    let new = new.read_optional()?.map(|new| new.flags);
    if new.is_some_and(|flags| flags & !u64::from(linux::O_NONBLOCK) != 0) {
        return Err(Errno::INVAL);
    }
    let file = task.file(fd)?;
    let flags = (file.flags() & OpenFlags::NONBLOCK).bits().into();
    let attributes = QueueAttributes { flags, ..queue(&file, |_| true)?.attributes() };
    if let Some(flags) = new {
        file.set_flags(OpenFlags::NONBLOCK, OpenFlags::from_bits_retain(flags as u32));
    }
    old.write_optional(&attributes)
}

/// `mq_notify(2)`
fn mq_notify(task: &Task, fd: Fd, event: Ptr<SigEvent>) -> Result {
    let notification = |event: SigEvent| match event.notify {
        linux::SIGEV_NONE => Ok(Notification::Nothing),
        linux::SIGEV_SIGNAL => Ok(Signal::optional(event.signal)?
            .map_or(Notification::Nothing, |signal| Notification::Signal(signal, event.value))),
        linux::SIGEV_THREAD => {
            let bytes = Ptr::new(event.value).read()?;
            Cookie::new(task.file(Fd(event.signal))?, bytes).map(Notification::Cookie)
        }
        _ => Err(Errno::INVAL),
    };
    let notification = event.read_optional()?.map(notification).transpose()?;
    let file = task.file(fd)?;
    queue(&file, |_| true)?.register(task, &file, notification)
}

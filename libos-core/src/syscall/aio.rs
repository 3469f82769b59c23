//! `io_setup`, `io_submit` and `io_getevents`: asynchronous I/O. A request is carried out as it is
//! submitted, as Linux does for cached files.

use alloc::sync::Arc;

use zerocopy::{FromBytes, IntoBytes};

use super::poll::use_mask;
use super::read_write::{TransferFlags, unsigned};
use crate::abi::fs::Fd;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::event::aio::{AioContext, IoEvent};
use crate::event::deadline;
use crate::event::eventfd::EventFd;
use crate::fs::{File, Seeking};
use crate::guest::{Ptr, Sink, Source};
use crate::memory::{Contents, Mapping, Placement, VmFlags};
use crate::pal::Span;
use crate::process::Task;

calls! {
    io_setup: Partial("Results come only from `io_getevents`: there is no ring to read them from."),
    io_destroy: Full,
    io_submit: Partial("A request is done by the time the call returns. `IOCB_CMD_POLL` is refused."),
    io_cancel: Full,
    io_getevents: Full,
    io_pgetevents: Full,
}

/// `struct iocb`
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct Request {
    data: u64,
    key: u32,
    transfer_flags: u32,
    command: u16,
    priority: i16,
    fd: Fd,
    buffer: u64,
    length: usize,
    offset: i64,
    reserved: u64,
    flags: u32,
    counter: Fd,
}

impl Request {
    const READ: u16 = 0;
    const WRITE: u16 = 1;
    const SYNC: u16 = 2;
    const SYNC_DATA: u16 = 3;
    const READ_VECTOR: u16 = 7;
    const WRITE_VECTOR: u16 = 8;
    /// `IOCB_FLAG_RESFD`
    const NOTIFY: u32 = 1;

    /// The outer error refuses the request. The inner one is its result.
    fn carry_out(&self, task: &Task, file: &File) -> Result<Result<usize>> {
        let &Self { buffer, length, .. } = self;
        let offset = Some(unsigned(self.offset)?).filter(|_| file.ops.seeking() != Seeking::Stream);
        let flags = TransferFlags::from_bits_retain(self.transfer_flags);
        let extra = flags.for_file(file)?;
        let read = |mut into: Sink<'_>| match file.flags().readable() {
            true => Ok(file.read(task, &mut into, offset, extra)),
            false => Err(Errno::BADF),
        };
        let write = |mut from: Source<'_>| match file.flags().writable() {
            true => Ok(flags.write(task, file, &mut from, offset)),
            false => Err(Errno::BADF),
        };
        match self.command {
            Self::READ => read(Sink::guest(Ptr::new(buffer), length)),
            Self::READ_VECTOR => read(Sink::vector(Ptr::new(buffer), length)?),
            Self::WRITE => write(Source::guest(Ptr::new(buffer), length)),
            Self::WRITE_VECTOR => write(Source::vector(Ptr::new(buffer), length)?),
            Self::SYNC | Self::SYNC_DATA => {
                Ok(file.ops.sync(self.command == Self::SYNC_DATA).map(|()| 0))
            }
            _ => Err(Errno::INVAL),
        }
    }
}

fn context(task: &Task, id: u64) -> Result<Arc<AioContext>> {
    task.memory().aio_contexts.lock().get(&id).cloned().ok_or(Errno::INVAL)
}

fn io_setup(task: &Task, capacity: u32, place: Ptr<u64>) -> Result {
    if place.read()? != 0 || capacity as i32 <= 0 {
        return Err(Errno::INVAL);
    }
    let memory = task.memory();
    let mut contexts = memory.aio_contexts.lock();
    let taken: usize = contexts.values().map(|context| context.capacity()).sum();
    if taken + capacity as usize > AioContext::MOST {
        return Err(Errno::AGAIN);
    }
    // A context's number is an address, at which libaio looks for a ring before it makes a call.
    let ring = Mapping {
        place: Placement::Near(0),
        length: PAGE_SIZE,
        protection: Protection::READ,
        vm_flags: VmFlags::DONT_FORK,
        contents: Contents::Zeros { reserve: false },
    };
    let id = memory.map(task, ring)?;
    contexts.insert(id, Arc::new(AioContext::new(capacity as usize)));
    drop(contexts);
    place.write(&id).or_else(|error| io_destroy(task, id).and(Err(error)))
}

fn io_destroy(task: &Task, id: u64) -> Result {
    let memory = task.memory();
    let context = memory.aio_contexts.lock().remove(&id).ok_or(Errno::INVAL)?;
    context.destroy();
    memory.unmap(id, PAGE_SIZE)
}

fn io_submit(task: &Task, id: u64, count: i64, requests: Ptr<u64>) -> Result<usize> {
    let (count, context) = (unsigned(count)? as usize, context(task, id)?);
    for index in 0..count {
        match requests.at(index).read().and_then(|at| submit(task, &context, Ptr::new(at))) {
            Ok(()) => {}
            Err(error) if index == 0 => return Err(error),
            Err(_) => return Ok(index),
        }
    }
    Ok(count)
}

fn submit(task: &Task, context: &AioContext, place: Ptr<Request>) -> Result {
    let request = place.read()?;
    if request.reserved != 0 || request.length > isize::MAX as usize {
        return Err(Errno::INVAL);
    }
    let file = task.file(request.fd)?;
    let counter = (request.flags & Request::NOTIFY != 0).then(|| task.file(request.counter));
    let counter = counter.transpose()?;
    let counter = counter.as_ref().map(|file| file.downcast::<EventFd>().ok_or(Errno::INVAL));
    let counter = counter.transpose()?;
    context.perform(|| {
        let result = match request.carry_out(task, &file)? {
            Ok(count) => count as i64,
            Err(error) if error.is_restart() => -i64::from(Errno::INTR.raw()),
            Err(error) => -i64::from(error.raw()),
        };
        Ok(IoEvent { data: request.data, request: place.address(), result, unused: 0 })
    })?;
    counter.inspect(|counter| counter.increment());
    Ok(())
}

/// No request is ever in progress, and Linux too refuses to cancel one that is done.
fn io_cancel(_: &Task, _id: u64, request: Ptr<Request>) -> Result {
    request.read().and(Err(Errno::INVAL))
}

fn io_getevents(
    task: &Task,
    id: u64,
    least: i64,
    most: i64,
    results: Ptr<IoEvent>,
    timeout: Ptr<Timespec>,
) -> Result<usize> {
    let timeout = timeout.read_optional()?.map(Timespec::duration).transpose()?;
    let context = context(task, id)?;
    let counts = [unsigned(least)? as usize, unsigned(most)? as usize];
    if least > most {
        return Err(Errno::INVAL);
    }
    context.collect(task, counts, deadline(task, timeout), |found| results.write_array(found))
}

fn io_pgetevents(
    task: &Task,
    id: u64,
    least: i64,
    most: i64,
    results: Ptr<IoEvent>,
    timeout: Ptr<Timespec>,
    mask: Ptr<Span>,
) -> Result<usize> {
    let Span { address, length } = mask.read_optional()?.unwrap_or_default();
    use_mask(task, Ptr::new(address), length as usize)?;
    io_getevents(task, id, least, most, results, timeout)
}

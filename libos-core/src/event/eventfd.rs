//! `eventfd`, like Linux's `fs/eventfd.c`.

use alloc::sync::Arc;

use zerocopy::IntoBytes;

use super::saved;
use crate::abi::fs::Whence;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io};
use crate::guest::{Sink, Source};
use crate::process::Task;
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue};

const MAX: u64 = u64::MAX - 1;

pub struct EventFd {
    pub(super) value: Mutex<u64>,
    /// A read takes one, and not all.
    pub(super) semaphore: bool,
    queue: WaitQueue,
}

impl EventFd {
    pub fn new(value: u64, semaphore: bool) -> Self {
        Self { value: Mutex::new(value), semaphore, queue: WaitQueue::default() }
    }

    /// Adds one for the kernel, which may go past the most that a guest can write.
    pub fn increment(&self) {
        let mut value = self.value.lock();
        *value = value.saturating_add(1);
        drop(value);
        self.queue.notify(Events::IN);
    }
}

impl FileOps for EventFd {
    fn save(&self, _: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        let (value, semaphore) = (*self.value.lock(), self.semaphore);
        Ok(FileState::Event(saved::File::EventFd { value, semaphore }))
    }

    fn read(&self, _io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if into.remaining() < size_of::<u64>() {
            return Err(Errno::INVAL);
        }
        let mut value = self.value.lock();
        let taken = match *value {
            0 => return Err(Errno::AGAIN),
            _ if self.semaphore => 1,
            all => all,
        };
        *value -= taken;
        drop(value);
        self.queue.notify(Events::OUT);
        into.write_all(taken.as_bytes()).map(|()| size_of::<u64>())
    }

    fn write(&self, _io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        if from.remaining() != size_of::<u64>() {
            return Err(Errno::INVAL);
        }
        // The bytes stay in `from`, for the next attempt if this one must wait.
        let mut added = 0u64;
        if from.clone().read(added.as_mut_bytes())? < size_of::<u64>() {
            return Err(Errno::FAULT);
        }
        if added > MAX {
            return Err(Errno::INVAL);
        }
        let mut value = self.value.lock();
        *value = value.checked_add(added).filter(|&sum| sum <= MAX).ok_or(Errno::AGAIN)?;
        drop(value);
        self.queue.notify(Events::IN);
        from.skip(size_of::<u64>());
        Ok(size_of::<u64>())
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ready(&self, _task: &Task) -> Events {
        let value = *self.value.lock();
        Events::IN.when(value > 0) | Events::OUT.when(value < MAX) | Events::ERR.when(value > MAX)
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some((&self.queue).into())
    }
}

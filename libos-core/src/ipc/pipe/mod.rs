//! Pipes and FIFOs, like Linux's `fs/pipe.c`. They are wholly the kernel's, and need the host only
//! to sleep and to wake.

mod buffer;
mod inode;
pub mod saved;
mod splice;

use alloc::boxed::Box;
use alloc::sync::Arc;

use linux_raw_sys::{general as linux, ioctl};

use self::buffer::{Buffer, PIPE_BUF};
pub use self::inode::create;
use self::splice::Front;
use crate::abi::fs::OpenFlags;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io};
use crate::guest::{Ptr, Sink, Source};
use crate::process::{Capability, Task};
use crate::sync::Mutex;
use crate::wait::{Sources, WaitQueue};

/// `/proc/sys/fs/pipe-max-size`
pub const MAX_SIZE: usize = 1 << 20;

/// Linux's `pipe_inode_info`.
#[derive(Default)]
struct Pipe {
    state: Mutex<State>,
    queue: WaitQueue,
}

#[derive(Default)]
struct State {
    buffer: Buffer,
    front: Front,
    readers: Side,
    writers: Side,
}

#[derive(Clone, Copy, Default)]
struct Side {
    open: usize,
    /// Counts every opening, so that one who waits for a partner sees even one that has left again.
    openings: u64,
}

impl Side {
    fn join(&mut self) {
        self.open += 1;
        self.openings += 1;
    }
}

/// The pipe behind a name in a file system.
#[derive(Default)]
pub struct Fifo(Arc<Pipe>);

impl Fifo {
    /// Opens one end or both, and unless `flags` say otherwise waits for the other.
    pub fn open(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let nonblocking = flags.contains(OpenFlags::NONBLOCK);
        let partners = |state: &State| if flags.readable() { state.writers } else { state.readers };
        let mut state = self.0.state.lock();
        if nonblocking && flags.writable() && !flags.readable() && state.readers.open == 0 {
            return Err(Errno::NXIO);
        }
        let mut end = End::new(&self.0, &mut state, flags)?;
        let before = partners(&state);
        drop(state);
        self.0.queue.notify(ARRIVAL);

        if before.open == 0 && nonblocking {
            end.writers_before = Some(before.openings);
        } else if before.open == 0 {
            let arrived = || partners(&self.0.state.lock()).openings != before.openings;
            task.wait_until(&self.0.queue, None, || arrived().then_some(()))
                .inspect_err(|_| end.release())?;
        }
        Ok(Box::new(end))
    }
}

/// Signals a newly opened end. No pipe is ever ready for this, so only those who wait in `open`
/// care.
const ARRIVAL: Events = Events::PRI;

/// An open pipe.
pub struct End {
    pipe: Arc<Pipe>,
    reads: bool,
    writes: bool,
    /// A reader that came before any writer sees no hang-up until one has come and gone.
    writers_before: Option<u64>,
}

impl End {
    fn new(pipe: &Arc<Pipe>, state: &mut State, flags: OpenFlags) -> Result<Self> {
        let (reads, writes) = (flags.readable(), flags.writable());
        if !reads && !writes {
            return Err(Errno::INVAL);
        }
        if reads {
            state.readers.join();
        }
        if writes {
            state.writers.join();
        }
        Ok(Self { pipe: pipe.clone(), reads, writes, writers_before: None })
    }

    /// Runs `take` if there is anything to read, and tells writers of the room that it made.
    fn drain(&self, take: impl FnOnce(&mut State) -> Result<usize>) -> Result<usize> {
        let mut state = self.pipe.state.lock();
        if state.buffer.is_empty() {
            return if state.writers.open == 0 { Ok(0) } else { Err(Errno::AGAIN) };
        }
        if state.front != Front::Free {
            state.front = Front::Missed;
            return Err(Errno::AGAIN);
        }
        let was_full = state.buffer.is_full();
        let count = take(&mut state)?;
        let made_room = was_full && !state.buffer.is_full();
        drop(state);
        if made_room {
            self.pipe.queue.notify(Events::WRITABLE);
        }
        Ok(count)
    }

    /// Runs `put` if anyone could read, and tells readers.
    fn fill(&self, put: impl FnOnce(&mut Buffer) -> Result<usize>) -> Result<usize> {
        let mut state = self.pipe.state.lock();
        if state.readers.open == 0 {
            return Err(Errno::PIPE);
        }
        let count = put(&mut state.buffer)?;
        drop(state);
        self.pipe.queue.notify(Events::READABLE);
        Ok(count)
    }

    fn resize(&self, task: &Task, size: u32) -> Result<u64> {
        if size > 1 << 31 {
            return Err(Errno::INVAL);
        }
        let size = (size as usize).next_power_of_two().max(PIPE_BUF);
        let mut state = self.pipe.state.lock();
        let allowed = MAX_SIZE.max(state.buffer.capacity());
        if size > allowed && !task.credentials().has(Capability::SYS_RESOURCE) {
            return Err(Errno::PERM);
        }
        state.buffer.set_capacity(size)?;
        drop(state);
        self.pipe.queue.notify(Events::WRITABLE);
        Ok(size as u64)
    }
}

impl FileOps for End {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        saved::End::save(saver, self).map(FileState::Pipe)
    }

    fn read(&self, _io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if into.remaining() == 0 { Ok(0) } else { self.drain(|state| state.buffer.read(into)) }
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        if from.remaining() == 0 {
            Ok(0)
        } else if io.flags.contains(OpenFlags::DIRECT) {
            self.fill(|buffer| buffer.write_packets(from))
        } else {
            self.fill(|buffer| buffer.write(from))
        }
    }

    fn ready(&self, _task: &Task) -> Events {
        let State { buffer, readers, writers, .. } = &*self.pipe.state.lock();
        let hung_up = writers.open == 0 && self.writers_before != Some(writers.openings);
        let reading = Events::READABLE.when(!buffer.is_empty()) | Events::HUP.when(hung_up);
        let writing =
            Events::WRITABLE.when(!buffer.is_full()) | Events::ERR.when(readers.open == 0);
        reading.when(self.reads) | writing.when(self.writes)
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some((&self.pipe.queue).into())
    }

    fn ioctl(&self, _task: &Task, request: u32, argument: u64) -> Result<u64> {
        if request != ioctl::FIONREAD {
            return Err(Errno::NOTTY);
        }
        let unread = self.pipe.state.lock().buffer.len() as i32;
        Ptr::new(argument).write(&unread).map(|()| 0)
    }

    fn fcntl(&self, task: &Task, command: u32, argument: u64) -> Option<Result<u64>> {
        match command {
            linux::F_GETPIPE_SZ => Some(Ok(self.pipe.state.lock().buffer.capacity() as u64)),
            linux::F_SETPIPE_SZ => Some(self.resize(task, argument as u32)),
            _ => None,
        }
    }

    fn release(&self) {
        let mut state = self.pipe.state.lock();
        state.readers.open -= usize::from(self.reads);
        state.writers.open -= usize::from(self.writes);
        let events = match (state.readers.open, state.writers.open) {
            (0, 0) => return state.buffer = Buffer::default(),
            (0, _) => Events::ERR | Events::WRITABLE,
            (_, 0) => Events::HUP | Events::READABLE,
            _ => return,
        };
        drop(state);
        self.pipe.queue.notify(events);
    }
}

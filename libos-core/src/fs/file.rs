//! Open file descriptions, like Linux's `struct file`.
//!
//! A [`File`] does what all kinds have in common: access modes, the position, and waiting. Its
//! [`FileOps`] need never wait; they answer `EAGAIN`, and say what to wait on.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use super::locks::Holder;
use super::sigio::Sigio;
use super::{Dentry, Pager, WriteCountGuard};
use crate::abi::fs::{FileKind, Metadata, OpenFlags, Whence};
use crate::abi::inotify::InotifyMask;
use crate::abi::poll::Events;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::event::epoll::Memberships;
use crate::fs::saved::FileState;
use crate::guest::{Sink, Source};
use crate::pal::Handle;
use crate::process::{Limit, Resource, Task};
use crate::sync::Mutex;
use crate::wait::Sources;

/// Who keeps a file's position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seeking {
    /// It has none, like a pipe. `pread` is `ESPIPE`.
    Stream,
    /// The [`File`], which passes an offset with each transfer. Such a file never waits.
    Positioned,
    /// Its [`FileOps`], which get an offset only for `pread` and its like.
    Own,
}

/// One transfer.
pub struct Io<'a> {
    pub task: &'a Task,
    /// The file's flags, with any that this call adds.
    pub flags: OpenFlags,
    /// Where it starts. A write that appends sets this to where it did start.
    pub offset: Option<u64>,
}

impl Io<'_> {
    pub fn nonblocking(&self) -> bool {
        self.flags.contains(OpenFlags::NONBLOCK)
    }
}

/// What `mmap` of a file maps.
#[derive(Default)]
pub struct Mappable {
    /// With none, zeros.
    pub handle: Option<Arc<Handle>>,
    /// Keeps a shared mapping from ever being made writable.
    pub sealed: bool,
    /// Held until the last page is unmapped, in every process.
    pub guard: Option<Arc<dyn Any + Send + Sync>>,
    /// For a `handle` that is only a copy of the file. It is held as the guard is.
    pub pager: Option<Arc<dyn Pager>>,
}

/// The behaviour of one open file: Linux's `file_operations`, with its `private_data`.
pub trait FileOps: Any + Send + Sync {
    /// The state of `file`, whose operations these are, for a checkpoint. It has no default, so
    /// that a new kind of file cannot lose its state unnoticed.
    fn save(&self, saver: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState>;

    fn seeking(&self) -> Seeking {
        Seeking::Stream
    }

    /// Whether transfers wait by themselves, as they must where there is a timeout.
    fn does_its_own_waiting(&self) -> bool {
        false
    }

    fn read(&self, _io: &mut Io<'_>, _into: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::INVAL)
    }

    /// A stream that takes only part is called again with the rest, unless the file is
    /// non-blocking.
    fn write(&self, _io: &mut Io<'_>, _from: &mut Source<'_>) -> Result<usize> {
        Err(Errno::INVAL)
    }

    /// Returns the new position. A `Positioned` file is asked only about `End`, `Data` and `Hole`.
    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Err(Errno::SPIPE)
    }

    /// What the file is ready for, apart from the host handle among its sources.
    fn ready(&self, _task: &Task) -> Events {
        Events::READABLE | Events::WRITABLE
    }

    /// `None` for a file that `epoll` refuses, such as a regular one.
    fn sources(&self, _task: &Task) -> Option<Sources> {
        None
    }

    fn ioctl(&self, _task: &Task, _request: u32, _argument: u64) -> Result<u64> {
        Err(Errno::NOTTY)
    }

    /// Answers a command that only some kinds of file know, such as `F_GETPIPE_SZ`.
    fn fcntl(&self, _task: &Task, _command: u32, _argument: u64) -> Option<Result<u64>> {
        None
    }

    /// The metadata, where the open file knows it better than its inode does.
    fn metadata(&self) -> Option<Result<Metadata>> {
        None
    }

    /// Prepares a mapping. One that is `shared_write` can change the file, now or after `mprotect`.
    fn mappable(&self, _task: &Task, _shared_write: bool) -> Result<Mappable> {
        Err(Errno::NODEV)
    }

    fn sync(&self, _data_only: bool) -> Result {
        Err(Errno::INVAL)
    }

    /// Reserves or frees storage. `mode` holds a valid set of `FALLOC_FL_*` flags.
    fn allocate(&self, _mode: u32, _offset: u64, _length: u64) -> Result {
        Err(Errno::OPNOTSUPP)
    }

    /// The host file on which this file's locks must also hold, against programs outside.
    fn lock_carrier(&self) -> Result<Option<Arc<Handle>>> {
        Ok(None)
    }

    /// The file is closed for good. Whatever others wait for, such as the end of a pipe, happens
    /// here and not in `Drop`: a thread that the host killed never gives up its references.
    fn release(&self) {}
}

/// An open file description: Linux's `struct file`.
pub struct File {
    pub dentry: Arc<Dentry>,
    pub ops: Box<dyn FileOps>,
    /// What `ops` says, which never changes.
    seeking: Seeking,
    may_be_waited_for: bool,
    pub epolls: Memberships,
    /// Owns the locks of `flock`, and OFD locks.
    pub(super) locks: Holder,
    pub sigio: Sigio,
    flags: AtomicU32,
    position: Mutex<u64>,
    /// How many descriptors lead here.
    pub(super) descriptors: AtomicUsize,
    pub(super) writing: Mutex<Option<WriteCountGuard>>,
    released: AtomicBool,
}

impl File {
    pub fn new(dentry: Arc<Dentry>, ops: Box<dyn FileOps>, flags: OpenFlags) -> Arc<Self> {
        let passing = OpenFlags::CREAT
            | OpenFlags::EXCL
            | OpenFlags::NOCTTY
            | OpenFlags::TRUNC
            | OpenFlags::CLOEXEC;
        Arc::new(Self {
            dentry,
            seeking: ops.seeking(),
            may_be_waited_for: !ops.does_its_own_waiting() && ops.seeking() != Seeking::Positioned,
            ops,
            epolls: Memberships::default(),
            locks: Holder::default(),
            sigio: Sigio::default(),
            flags: (flags - passing).bits().into(),
            position: Mutex::new(0),
            descriptors: 0.into(),
            writing: Mutex::default(),
            released: false.into(),
        })
    }

    pub fn flags(&self) -> OpenFlags {
        OpenFlags::from_bits_retain(self.flags.load(Relaxed))
    }

    /// Takes the flags in `which` from `new`.
    pub fn set_flags(&self, which: OpenFlags, new: OpenFlags) {
        self.flags.update(Relaxed, Relaxed, |old| old & !which.bits() | (new & which).bits());
    }

    /// The file's behaviour, if it is of the kind `T`.
    pub fn downcast<T: FileOps>(&self) -> Option<&T> {
        (&*self.ops as &dyn Any).downcast_ref()
    }

    pub fn is_regular(&self) -> bool {
        self.dentry.kind == FileKind::Regular
    }

    pub fn metadata(&self) -> Result<Metadata> {
        self.ops.metadata().unwrap_or_else(|| self.dentry.inode.metadata())
    }

    /// Reads at `offset`, or else at the file's position. `extra` flags hold for this call alone.
    pub fn read(
        &self,
        task: &Task,
        into: &mut Sink<'_>,
        offset: Option<u64>,
        extra: OpenFlags,
    ) -> Result<usize> {
        let mut io = Io { task, flags: self.flags() | extra, offset };
        self.positioned(&mut io, InotifyMask::ACCESS, |io| {
            if !io.flags.readable() {
                return Err(Errno::BADF);
            }
            check_end(io, into.remaining())?;
            self.waiting(io, Events::IN, |io| self.ops.read(io, into))
        })
    }

    /// Writes at `offset`, or else at the file's position. `extra` flags hold for this call alone.
    pub fn write(
        &self,
        task: &Task,
        from: &mut Source<'_>,
        offset: Option<u64>,
        extra: OpenFlags,
    ) -> Result<usize> {
        let mut io = Io { task, flags: self.flags() | extra, offset };
        let persist = self.seeking == Seeking::Stream && self.waits_for(&io);
        self.positioned(&mut io, InotifyMask::MODIFY, |io| {
            if !io.flags.writable() {
                return Err(Errno::BADF);
            }
            check_end(io, from.remaining())?;
            if self.is_regular() {
                self.keep_within_limit(io, from)?;
            }
            let mut done = 0;
            loop {
                match self.waiting(io, Events::OUT, |io| self.ops.write(io, from)) {
                    Ok(count)
                        if persist && count > 0 && from.remaining() > 0 && !task.interrupted() =>
                    {
                        done += count
                    }
                    Ok(count) => return Ok(done + count),
                    Err(error) => {
                        if error == Errno::PIPE {
                            task.raise(Signal::PIPE);
                        }
                        return if done > 0 { Ok(done) } else { Err(error) };
                    }
                }
            }
        })
    }

    /// Fills as much of `buffer` as the file has from `offset` on, for the kernel's own use.
    pub fn read_at(&self, task: &Task, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.read(task, &mut buffer.into(), Some(offset), OpenFlags::empty())
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        if self.seeking != Seeking::Positioned {
            return self.ops.seek(offset, whence);
        }
        let mut position = self.position.lock();
        let target = match whence {
            Whence::Start => Some(offset),
            Whence::Current => (*position as i64).checked_add(offset),
            _ => Some(self.ops.seek(offset, whence)? as i64),
        };
        *position = target.and_then(|target| target.try_into().ok()).ok_or(Errno::INVAL)?;
        Ok(*position)
    }

    /// Cuts a write short at `RLIMIT_FSIZE`.
    fn keep_within_limit(&self, io: &Io<'_>, from: &mut Source<'_>) -> Result {
        let limit = io.task.process.limit(Resource::FileSize);
        if limit == Limit::NONE || from.remaining() == 0 {
            return Ok(());
        }
        let start = match io.offset {
            _ if io.flags.contains(OpenFlags::APPEND) => self.metadata()?.size,
            Some(offset) => offset,
            None => self.ops.seek(0, Whence::Current).unwrap_or(0),
        };
        io.task.permit_file_size(start + 1)?;
        from.truncate(limit.saturating_sub(start) as usize);
        Ok(())
    }

    /// Supplies `transfer` with the file's position, if the call names none, and then moves it.
    #[inline]
    fn positioned(
        &self,
        io: &mut Io<'_>,
        mask: InotifyMask,
        transfer: impl FnOnce(&mut Io<'_>) -> Result<usize>,
    ) -> Result<usize> {
        let count = match (self.seeking, io.offset) {
            (Seeking::Stream, Some(_)) => Err(Errno::SPIPE),
            (Seeking::Positioned, None) => {
                let mut position = self.position.lock();
                io.offset = Some(*position);
                let count = transfer(io)?;
                *position = io.offset.unwrap_or(*position).saturating_add(count as u64);
                Ok(count)
            }
            _ => transfer(io),
        }?;
        if count > 0 {
            self.dentry.notify(mask);
        }
        Ok(count)
    }

    fn waits_for(&self, io: &Io<'_>) -> bool {
        self.may_be_waited_for && !io.nonblocking()
    }

    #[inline]
    fn waiting(
        &self,
        io: &mut Io<'_>,
        wanted: Events,
        mut attempt: impl FnMut(&mut Io<'_>) -> Result<usize>,
    ) -> Result<usize> {
        if !self.waits_for(io) {
            return attempt(io);
        }
        let task = io.task;
        task.retry(|| self.ops.sources(task).unwrap_or_default(), wanted, None, || attempt(io))
    }

    /// Closes the file for good, whatever references to it are left.
    pub(super) fn release(&self) {
        if !self.released.swap(true, AcqRel) {
            self.epolls.end(self);
            self.locks.release(self);
            self.sigio.stop();
            self.ops.release();
            drop(self.writing.lock().take());
            match self.flags() {
                flags if flags.contains(OpenFlags::PATH) => {}
                flags if flags.writable() => self.dentry.notify(InotifyMask::CLOSE_WRITE),
                _ => self.dentry.notify(InotifyMask::CLOSE_NOWRITE),
            }
        }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.release();
    }
}

/// [`FileOps::seek`], for a file that is data from its start to its end.
pub fn seek_without_holes(size: u64, offset: i64, whence: Whence) -> Result<u64> {
    match whence {
        Whence::Data | Whence::Hole if offset as u64 >= size => Err(Errno::NXIO),
        Whence::Data => Ok(offset as u64),
        Whence::Hole => Ok(size),
        _ => size.checked_add_signed(offset).ok_or(Errno::INVAL),
    }
}

/// Refuses a transfer that would end past the largest offset.
fn check_end(io: &Io<'_>, length: usize) -> Result {
    let end = io.offset.unwrap_or(0).saturating_add(length as u64);
    if end <= i64::MAX as u64 { Ok(()) } else { Err(Errno::INVAL) }
}

impl Task {
    /// Whether `RLIMIT_FSIZE` lets a file grow to `size`. If not, the thread gets `SIGXFSZ` too.
    pub fn permit_file_size(&self, size: u64) -> Result {
        if size <= self.process.limit(Resource::FileSize) {
            return Ok(());
        }
        self.raise(Signal::XFSZ);
        Err(Errno::FBIG)
    }
}

//! A host object whose position and readiness are the host's: a FIFO, a device, a standard stream.
//!
//! Others may share its description, so its flags are never changed. A transfer that must not wait
//! asks first whether it would.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::time::Duration;

use linux_raw_sys::general::PIPE_BUF;
use linux_raw_sys::ioctl::FIONREAD;

use crate::abi::fs::{FileKind, OpenFlags, Whence};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Mappable, Seeking};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::{Handle, Polled, Position, host_io};
use crate::process::Task;
use crate::wait::Sources;

pub struct HostStream {
    kind: FileKind,
    pub handle: Arc<Handle>,
    /// The flags that the host has for it.
    pub flags: OpenFlags,
}

pub fn open(kind: FileKind, handle: Arc<Handle>, flags: OpenFlags) -> Box<dyn FileOps> {
    Box::new(HostStream { kind, handle, flags })
}

impl HostStream {
    fn is_storage(&self) -> bool {
        matches!(self.kind, FileKind::Regular | FileKind::BlockDevice)
    }

    fn may_wait(&self) -> bool {
        !self.is_storage() && !self.flags.contains(OpenFlags::NONBLOCK)
    }

    fn transfer(
        &self,
        io: &Io<'_>,
        wanted: Events,
        mut call: impl FnMut() -> Result<usize>,
    ) -> Result<usize> {
        if !self.may_wait() {
            return call();
        }
        if io.nonblocking() {
            let mut polled = [Polled { handle: self.handle.raw(), wanted, ready: Events::empty() }];
            io.task.thread.host.park(&mut polled, Some(Duration::ZERO));
            if polled[0].ready.is_empty() {
                return Err(Errno::AGAIN);
            }
        }
        io.task.block_on_host(call)
    }
}

impl FileOps for HostStream {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        match self.kind {
            FileKind::Fifo | FileKind::Socket => Seeking::Stream,
            _ => Seeking::Own,
        }
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        self.transfer(io, Events::IN, || {
            into.lend(|room| host_io().read(&self.handle, room, io.offset))
        })
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let appends = self.is_storage() && (io.flags - self.flags).contains(OpenFlags::APPEND);
        let position =
            if appends { Position::End } else { io.offset.map_or(Position::Current, Position::At) };
        // Readiness promises room for no more than this.
        let mut part = from.clone();
        if self.may_wait() && io.nonblocking() {
            part.truncate(PIPE_BUF as usize);
        }
        let write = || part.lend(|bytes| host_io().write(&self.handle, bytes, position));
        self.transfer(io, Events::OUT, write).inspect(|&count| from.skip(count))
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        host_io().seek(&self.handle, offset, whence)
    }

    fn ready(&self, _: &Task) -> Events {
        (Events::READABLE | Events::WRITABLE).when(self.is_storage())
    }

    fn sources(&self, _: &Task) -> Option<Sources> {
        (!self.is_storage()).then(|| (&self.handle).into())
    }

    fn ioctl(&self, _: &Task, request: u32, argument: u64) -> Result<u64> {
        if request != FIONREAD {
            return Err(Errno::NOTTY);
        }
        Ptr::new(argument).write(&(host_io().unread(&self.handle)? as i32)).map(|()| 0)
    }

    fn mappable(&self, _: &Task, shared_write: bool) -> Result<Mappable> {
        let handle = self.is_storage().then(|| self.handle.clone()).ok_or(Errno::NODEV)?;
        if shared_write {
            super::set_id::remove_privileges(&handle)?;
        }
        Ok(Mappable { handle: Some(handle), ..Mappable::default() })
    }

    fn allocate(&self, mode: u32, offset: u64, length: u64) -> Result {
        host_io().allocate(&self.handle, mode, offset, length)
    }

    fn lock_carrier(&self) -> Result<Option<Arc<Handle>>> {
        Ok(self.is_storage().then(|| self.handle.clone()))
    }

    fn sync(&self, data_only: bool) -> Result {
        host_io().sync(&self.handle, data_only)
    }
}

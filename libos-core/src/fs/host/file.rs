//! An open regular file of the host's. Its position is the kernel's, so its handle can be shared.

use alloc::sync::Arc;

use super::descriptor_cache::Version;
use super::node::Node;
use super::set_id;
use crate::abi::Result;
use crate::abi::fs::{Metadata, OpenFlags, Whence};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Mappable, Seeking};
use crate::guest::{Sink, Source};
use crate::pal::{Handle, Position, host_io};
use crate::process::Task;
use crate::sync::Mutex;

pub struct HostFile {
    node: Arc<Node>,
    handle: Arc<Handle>,
    /// Present if the handle may become the file's cached descriptor.
    version: Mutex<Option<Version>>,
}

impl HostFile {
    pub(super) fn new(node: Arc<Node>, handle: Arc<Handle>) -> Self {
        Self { node, handle, version: Mutex::default() }
    }

    pub fn handle(&self) -> &Arc<Handle> {
        &self.handle
    }

    pub(super) fn reusable(self, version: Version) -> Self {
        Self { version: Mutex::new(Some(version)), ..self }
    }
}

impl FileOps for HostFile {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        into.lend(|room| host_io().read(&self.handle, room, io.offset))
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let position = match io.offset {
            Some(offset) if !io.flags.contains(OpenFlags::APPEND) => Position::At(offset),
            _ => Position::End,
        };
        let count = from.lend(|bytes| host_io().write(&self.handle, bytes, position))?;
        if position == Position::End && count > 0 {
            let end = host_io().seek(&self.handle, 0, Whence::Current)?;
            io.offset = Some(end.saturating_sub(count as u64));
        }
        Ok(count)
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        host_io().seek(&self.handle, offset, whence)
    }

    fn metadata(&self) -> Option<Result<Metadata>> {
        Some(self.node.host.metadata(&self.handle, b"").inspect(|it| self.node.confirm(it)))
    }

    fn mappable(&self, _: &Task, shared_write: bool) -> Result<Mappable> {
        if shared_write {
            set_id::remove_privileges(&self.handle)?;
        }
        Ok(Mappable { handle: Some(self.handle.clone()), ..Mappable::default() })
    }

    fn allocate(&self, mode: u32, offset: u64, length: u64) -> Result {
        host_io().allocate(&self.handle, mode, offset, length)
    }

    fn lock_carrier(&self) -> Result<Option<Arc<Handle>>> {
        // The host ties locks to a handle, and ends them only when that is closed.
        *self.version.lock() = None;
        Ok(Some(self.handle.clone()))
    }

    fn sync(&self, data_only: bool) -> Result {
        host_io().sync(&self.handle, data_only)
    }

    fn release(&self) {
        if let Some(version) = *self.version.lock() {
            self.node.cached_descriptor.lock().give_back(&self.handle, version);
        }
    }
}

//! The inode of an anonymous pipe, as in Linux's pipefs. It can still be opened again, through
//! `/proc/self/fd`.

use alloc::boxed::Box;
use alloc::format;
use alloc::sync::Arc;

use super::{End, Pipe};
use crate::abi::Result;
use crate::abi::fs::{Change, FileId, FileKind, Metadata, OpenFlags, StatFs};
use crate::fs::{AnonInode, Dentry, File, FileOps, Inode};
use crate::process::Task;

/// Makes a pipe, and returns its ends: the one that reads, and the one that writes.
pub fn create(task: &Task, flags: OpenFlags) -> Result<[Arc<File>; 2]> {
    let identity = AnonInode::new(task, FileKind::Fifo, 0o600);
    let label = format!("pipe:[{}]", identity.id().inode);
    let inode = Arc::new(PipeInode { identity, pipe: Arc::default() });
    let dentry = Dentry::nameless(task.kernel.anon_mount.clone(), label.into(), inode.clone());
    let end = |flags| Ok(File::new(dentry.clone(), inode.clone().open(task, flags)?, flags));
    Ok([end(flags - OpenFlags::DIRECT)?, end(flags | OpenFlags::WRONLY)?])
}

pub(super) struct PipeInode {
    pub(super) identity: AnonInode,
    pub(super) pipe: Arc<Pipe>,
}

impl Inode for PipeInode {
    fn id(&self) -> FileId {
        self.identity.id()
    }

    fn kind(&self) -> FileKind {
        FileKind::Fifo
    }

    fn metadata(&self) -> Result<Metadata> {
        self.identity.metadata()
    }

    fn change(&self, change: Change) -> Result {
        self.identity.change(change)
    }

    fn file_system(&self) -> Result<StatFs> {
        self.identity.file_system()
    }

    /// Unlike a FIFO, it never waits for the other end.
    fn open(self: Arc<Self>, _task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(End::new(&self.pipe, &mut self.pipe.state.lock(), flags)?))
    }
}

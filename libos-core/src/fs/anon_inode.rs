//! Anonymous inodes, like Linux's `fs/anon_inodes.c`. One stands for something that is in no
//! directory, such as an `eventfd` or a socket.

use alloc::format;
use alloc::sync::Arc;

use linux_raw_sys::general as linux;

use super::{Dentry, Inode};
use crate::abi::Result;
use crate::abi::fs::{Change, FileId, FileKind, Metadata, StatFs};
use crate::process::Task;
use crate::sync::Mutex;
use crate::time::timestamp;

pub struct AnonInode(Mutex<Metadata>);

impl AnonInode {
    /// A new inode that belongs to the caller.
    pub fn new(task: &Task, kind: FileKind, mode: u32) -> Self {
        let (who, now) = (task.credentials(), timestamp());
        Self(Mutex::new(Metadata {
            uid: who.uid.fs,
            gid: who.gid.fs,
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::new(task.kernel.new_file_id(), kind, mode)
        }))
    }

    /// A dentry that `/proc` shows as `anon_inode:NAME`.
    pub fn dentry(task: &Task, name: &str) -> Arc<Dentry> {
        let inode = Arc::new(Self::new(task, FileKind::Unknown, 0o600));
        Dentry::nameless(task.kernel.anon_mount.clone(), format!("anon_inode:{name}").into(), inode)
    }
}

impl Inode for AnonInode {
    fn id(&self) -> FileId {
        self.0.lock().id
    }

    fn kind(&self) -> FileKind {
        self.0.lock().kind
    }

    fn metadata(&self) -> Result<Metadata> {
        Ok(*self.0.lock())
    }

    fn change(&self, change: Change) -> Result {
        self.0.lock().apply(change, timestamp());
        Ok(())
    }

    fn file_system(&self) -> Result<StatFs> {
        Ok(StatFs::empty(match self.kind() {
            FileKind::Fifo => linux::PIPEFS_MAGIC,
            FileKind::Socket => linux::SOCKFS_MAGIC,
            _ => linux::ANON_INODE_FS_MAGIC,
        }))
    }
}

impl From<Metadata> for AnonInode {
    fn from(metadata: Metadata) -> Self {
        Self(Mutex::new(metadata))
    }
}

//! The inode of a device in `/dev`.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::{PTS_MAJOR, open_device, split_device_number};
use crate::abi::Result;
use crate::abi::fs::{Change, FileId, FileKind, Metadata, OpenFlags, StatFs};
use crate::fs::synthetic::Tree;
use crate::fs::{FileOps, Inode, Owner};
use crate::process::Task;
use crate::sync::Mutex;
use crate::time::timestamp;

pub struct DeviceNode(Mutex<Metadata>);

impl DeviceNode {
    pub fn new(id: FileId, rdev: u64, Owner { uid, gid, mode }: Owner) -> Arc<Self> {
        let now = timestamp();
        Arc::new(Self(Mutex::new(Metadata {
            uid,
            gid,
            rdev,
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::new(id, FileKind::CharDevice, mode)
        })))
    }

    /// The node of a device that is always there, and that anyone may use.
    pub(super) fn public(rdev: u64) -> Arc<Self> {
        let id = FileId { device: Tree::Dev.device(), inode: rdev };
        Self::new(id, rdev, Owner { uid: 0, gid: 0, mode: 0o666 })
    }

    pub fn number(&self) -> u64 {
        self.0.lock().rdev
    }
}

impl Inode for DeviceNode {
    fn id(&self) -> FileId {
        self.0.lock().id
    }

    fn kind(&self) -> FileKind {
        FileKind::CharDevice
    }

    fn metadata(&self) -> Result<Metadata> {
        Ok(*self.0.lock())
    }

    fn change(&self, change: Change) -> Result {
        self.0.lock().apply(change, timestamp());
        Ok(())
    }

    fn file_system(&self) -> Result<StatFs> {
        let (major, _) = split_device_number(self.number());
        Ok(if major == PTS_MAJOR { Tree::Pts } else { Tree::Dev }.file_system())
    }

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        open_device(task, FileKind::CharDevice, self.number(), flags)
    }
}

//! What the file systems whose inodes the kernel itself keeps have in common, like Linux's
//! `fs/libfs.c`. Those are tmpfs and encrypted mounts.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::{FileOps, Inode, NewNode, Owner, dev};
use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags};
use crate::abi::{Errno, Result};
use crate::process::Task;
use crate::time::timestamp;

/// The metadata of a file that is made now, but for its size and its links.
pub fn new_metadata(id: FileId, new: NewNode<'_>, Owner { uid, gid, mode }: Owner) -> Metadata {
    let (mode, rdev) = match new {
        NewNode::Symlink(_) => (0o777, 0),
        NewNode::Device(_, number) => (mode, number),
        _ => (mode, 0),
    };
    let now = timestamp();
    let file = Metadata::new(id, new.kind(), mode & 0o7777);
    Metadata { uid, gid, rdev, accessed: now, modified: now, changed: now, ..file }
}

/// The parts of [`open`] that differ between file systems.
pub trait OwnInode: Inode {
    fn open_regular(self: Arc<Self>, flags: OpenFlags) -> Result<Box<dyn FileOps>>;

    fn open_fifo(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>>;
}

/// [`Inode::open`], for a file of any kind.
pub fn open(inode: Arc<impl OwnInode>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
    match inode.kind() {
        FileKind::Regular => {
            if flags.contains(OpenFlags::TRUNC) {
                inode.truncate(0)?;
            }
            inode.open_regular(flags)
        }
        FileKind::Fifo => inode.open_fifo(task, flags),
        kind @ (FileKind::CharDevice | FileKind::BlockDevice) => {
            dev::open_device(task, kind, inode.metadata()?.rdev, flags)
        }
        _ => Err(Errno::NXIO),
    }
}

/// Linux's `I_LINKABLE`: the file was made by `O_TMPFILE`, and may yet be given its first name.
#[derive(Default)]
pub struct Linkable(pub AtomicBool);

impl Linkable {
    /// The file has just been made by `O_TMPFILE`, with these flags.
    pub fn begin(&self, flags: OpenFlags) {
        self.0.store(!flags.contains(OpenFlags::EXCL), Relaxed);
    }

    /// Has `add_name` give the file, which has `links`, one more.
    pub fn link(&self, links: u32, add_name: impl FnOnce() -> Result) -> Result {
        if links == 0 && !self.0.load(Relaxed) {
            return Err(Errno::NOENT);
        }
        add_name().map(|()| self.0.store(false, Relaxed))
    }
}

//! What a file system implements.
//!
//! Callers have checked what all file systems have in common: names, kinds, permissions and
//! read-only mounts. A `name` is one component, and never `.` or `..`.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use super::{Dentry, FileOps};
use crate::abi::fs::{Access, Change, FileId, FileKind, Metadata, OpenFlags, RenameFlags, StatFs};
use crate::abi::{Errno, Result};
use crate::pal::DirEntry;
use crate::process::{Credentials, Task};

/// Where a symbolic link leads.
pub enum Link {
    Path(Vec<u8>),
    /// Straight to a file, as the links in `/proc/self/fd` do.
    Jump(Arc<Dentry>),
}

/// The result of a look-up.
pub struct Found {
    pub inode: Arc<dyn Inode>,
    /// The file's metadata, if the look-up had to fetch it anyway.
    pub metadata: Option<Metadata>,
}

impl From<Arc<dyn Inode>> for Found {
    fn from(inode: Arc<dyn Inode>) -> Self {
        Self { inode, metadata: None }
    }
}

/// Something to make in a directory.
#[derive(Clone, Copy)]
pub enum NewNode<'a> {
    Regular,
    Directory,
    Fifo,
    Socket,
    /// A character or block device, and its number.
    Device(FileKind, u64),
    Symlink(&'a [u8]),
}

/// Who a new file belongs to, and its permissions with the umask applied.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

pub trait Inode: Any + Send + Sync {
    fn id(&self) -> FileId;

    fn kind(&self) -> FileKind;

    fn metadata(&self) -> Result<Metadata>;

    /// Whether the permission bits let `who` have `access`.
    fn permit(&self, who: &Credentials, access: Access) -> Result {
        who.permit(&self.metadata()?, access)
    }

    fn change(&self, _change: Change) -> Result {
        Err(Errno::PERM)
    }

    fn truncate(&self, _length: u64) -> Result {
        Err(Errno::INVAL)
    }

    fn file_system(&self) -> Result<StatFs>;

    /// Opens anything but a directory or a link. It may wait, as for the other end of a FIFO.
    fn open(self: Arc<Self>, _task: &Task, _flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Err(Errno::NXIO)
    }

    fn read_link(&self, _task: &Task) -> Result<Link> {
        Err(Errno::INVAL)
    }

    fn lookup(self: Arc<Self>, _task: &Task, _name: &[u8]) -> Result<Found> {
        Err(Errno::NOTDIR)
    }

    /// Everything in a directory but `.` and `..`.
    fn list(&self, _task: &Task) -> Result<Vec<DirEntry>> {
        Err(Errno::NOTDIR)
    }

    fn create(
        self: Arc<Self>,
        _name: &[u8],
        _node: NewNode<'_>,
        _owner: Owner,
    ) -> Result<Arc<dyn Inode>> {
        Err(Errno::PERM)
    }

    /// Gives `target`, which is in the same mount, another name.
    fn link(&self, _name: &[u8], _target: &Arc<dyn Inode>) -> Result {
        Err(Errno::PERM)
    }

    /// Removes the name of `child`, which if it is a directory must be empty.
    fn remove(&self, _name: &[u8], _child: &Arc<dyn Inode>) -> Result {
        Err(Errno::PERM)
    }

    /// Moves `name` to `new_name` in `to`, which is in the same mount.
    fn rename(
        &self,
        _name: &[u8],
        _to: &Arc<dyn Inode>,
        _new_name: &[u8],
        _flags: RenameFlags,
    ) -> Result {
        Err(Errno::PERM)
    }
}

//! The VFS interface that a file system implements, like Linux's `inode_operations`.
//!
//! Callers have checked what all file systems have in common: names, kinds, permissions and
//! read-only mounts. A `name` is one component, and never `.` or `..`.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use super::{Dentry, FileOps};
use crate::abi::fs::{
    Access, Change, DirEntry, FileId, FileKind, Metadata, OpenFlags, RenameFlags, StatFs,
};
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::pal::Handle;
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

impl NewNode<'_> {
    pub fn kind(self) -> FileKind {
        match self {
            Self::Regular => FileKind::Regular,
            Self::Directory => FileKind::Directory,
            Self::Fifo => FileKind::Fifo,
            Self::Socket => FileKind::Socket,
            Self::Device(kind, _) => kind,
            Self::Symlink(_) => FileKind::Symlink,
        }
    }
}

/// A regular file that was opened as it was made.
pub struct Opened {
    pub inode: Arc<dyn Inode>,
    pub ops: Box<dyn FileOps>,
}

/// Who a new file belongs to, and its permissions with the umask applied.
#[derive(Clone, Copy)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

/// A file as its file system knows it: Linux's `struct inode`, with its `inode_operations`.
pub trait Inode: Any + Send + Sync {
    fn id(&self) -> FileId;

    fn kind(&self) -> FileKind;

    fn metadata(&self) -> Result<Metadata>;

    /// Whether the permission bits let `who` have `access`.
    fn permit(&self, who: &Credentials, access: Access) -> Result {
        who.permit(&self.metadata()?, access)
    }

    /// Whether the host judges what `who` does to this file, when it is done. If so, `permit` lets
    /// everything pass.
    fn judged_by_host(&self, _who: &Credentials) -> bool {
        false
    }

    /// Whether the host would allow `access`, for a use that does not come before it.
    fn ask_host(&self, _access: Access) -> Result {
        Ok(())
    }

    fn change(&self, _change: Change) -> Result {
        Err(Errno::PERM)
    }

    fn truncate(&self, _length: u64) -> Result {
        Err(Errno::INVAL)
    }

    fn xattr(&self, request: Xattr) -> Result<Vec<u8>> {
        if request.name().is_none() { Ok(Vec::new()) } else { Err(Errno::OPNOTSUPP) }
    }

    fn file_system(&self) -> Result<StatFs>;

    /// Opens anything but a directory or a link. It may wait, as for the other end of a FIFO.
    /// With `TRUNC` it empties a regular file.
    fn open(self: Arc<Self>, _task: &Task, _flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        Err(Errno::NXIO)
    }

    /// Keeps a host file within reach while the handle is held, whatever becomes of its name.
    fn hold(&self) -> Result<Option<Arc<Handle>>> {
        Ok(None)
    }

    /// For the root of a mount: closes the handles that its file system only caches.
    fn shrink(&self) {}

    fn read_link(&self, _task: &Task) -> Result<Link> {
        Err(Errno::INVAL)
    }

    fn lookup(self: Arc<Self>, _task: &Task, _name: &[u8]) -> Result<Found> {
        Err(Errno::NOTDIR)
    }

    /// The metadata, if the name by which this inode was found is sure to lead to it still. That is
    /// cheaper than a look-up.
    fn revalidate(&self) -> Option<Metadata> {
        None
    }

    /// Whether `path`, which has several components, is sure to lead to this directory `from`
    /// another.
    fn is_at(&self, _from: &Arc<dyn Inode>, _path: &[u8]) -> bool {
        false
    }

    /// Everything in a directory but `.` and `..`.
    fn list(&self, _task: &Task) -> Result<Vec<DirEntry>> {
        Err(Errno::NOTDIR)
    }

    /// Writes a directory's entries to storage, if it has any.
    fn sync_directory(&self) -> Result {
        Ok(())
    }

    /// Writes all of the host file system that holds this open file to storage.
    fn sync_file_system(&self) -> Result {
        Ok(())
    }

    fn create(
        self: Arc<Self>,
        _name: &[u8],
        _node: NewNode<'_>,
        _owner: Owner,
    ) -> Result<Arc<dyn Inode>> {
        Err(Errno::PERM)
    }

    /// Makes a regular file, and opens it whatever its permissions.
    fn create_open(
        self: Arc<Self>,
        task: &Task,
        name: &[u8],
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        let inode = self.create(name, NewNode::Regular, owner)?;
        Ok(Opened { ops: inode.clone().open(task, flags)?, inode })
    }

    /// As `create_open`, for `O_TMPFILE`. Without `EXCL` the file can be linked later.
    fn create_nameless(
        self: Arc<Self>,
        _task: &Task,
        _owner: Owner,
        _flags: OpenFlags,
    ) -> Result<Opened> {
        Err(Errno::OPNOTSUPP)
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

    /// The name by which this inode was found is now `name` in `to`.
    fn moved(&self, _to: &Arc<dyn Inode>, _name: &[u8]) {}

    /// The name by which this inode was found is gone.
    fn removed(&self) {}
}

//! A tmpfs inode of any kind, like Linux's `shmem_inode_info`.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use super::Volume;
use super::directory::Directory;
use super::regular::{OpenRegular, Regular, Seals};
use super::xattr::Xattrs;
use crate::abi::fs::{
    Access, Change, DirEntry, FileId, FileKind, Metadata, OpenFlags, RenameFlags, StatFs,
};
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::fs::libfs::{self, Linkable, OwnInode};
use crate::fs::{FileOps, Found, Inode, Link, NewNode, Opened, Owner};
use crate::ipc::pipe::Fifo;
use crate::process::{Credentials, Task};
use crate::sync::Mutex;
use crate::time::timestamp;

/// How stale, in seconds, the time of access may be if nothing else has changed: `relatime`.
const ACCESS_TIME_SLACK: i64 = 24 * 60 * 60;

pub struct Node {
    pub volume: Arc<Volume>,
    pub id: FileId,
    pub kind: FileKind,
    /// All but the size and the blocks, which the body knows.
    pub metadata: Mutex<Metadata>,
    pub body: Body,
    pub(super) xattrs: Mutex<Xattrs>,
    pub(super) linkable: Linkable,
}

pub enum Body {
    Directory(Arc<Mutex<Directory>>),
    Regular(Arc<Mutex<Regular>>),
    Symlink(Box<[u8]>),
    Fifo(Fifo),
    Socket,
    Device(u64),
}

impl Node {
    /// A node with the links that it has once it is in a directory.
    pub fn new(volume: &Arc<Volume>, new: NewNode<'_>, owner: Owner) -> Arc<Self> {
        Self::numbered(volume, new, owner, None)
    }

    /// As [`new`](Self::new), with an `inode` number that the store will not give out again.
    pub fn numbered(
        volume: &Arc<Volume>,
        new: NewNode<'_>,
        owner: Owner,
        inode: Option<u64>,
    ) -> Arc<Self> {
        let body = match new {
            NewNode::Directory => Body::Directory(Arc::default()),
            NewNode::Regular => Body::Regular(Regular::new(volume.store.clone())),
            NewNode::Symlink(target) => Body::Symlink(target.into()),
            NewNode::Fifo => Body::Fifo(Fifo::default()),
            NewNode::Socket => Body::Socket,
            NewNode::Device(_, number) => Body::Device(number),
        };
        let id = FileId { device: volume.device, inode: inode.unwrap_or(volume.store.file_made()) };
        let (kind, file) = (new.kind(), libfs::new_metadata(id, new, owner));
        let metadata =
            Mutex::new(Metadata { links: if kind == FileKind::Directory { 2 } else { 1 }, ..file });
        let (xattrs, linkable) = Default::default();
        Arc::new(Self { volume: volume.clone(), id, kind, metadata, body, xattrs, linkable })
    }

    /// `inode` as a node, if it is in the same file system as this one.
    fn sibling(&self, inode: &Arc<dyn Inode>) -> Result<Arc<Self>> {
        let node = (inode.clone() as Arc<dyn Any + Send + Sync>).downcast::<Self>();
        node.ok().filter(|node| Arc::ptr_eq(&node.volume, &self.volume)).ok_or(Errno::XDEV)
    }

    pub fn accessed(&self) {
        let now = timestamp();
        let mut file = self.metadata.lock();
        if file.accessed <= file.modified.max(file.changed)
            || now.seconds.saturating_sub(file.accessed.seconds) >= ACCESS_TIME_SLACK
        {
            file.accessed = now;
        }
    }

    pub fn modified(&self) {
        let now = timestamp();
        let mut file = self.metadata.lock();
        (file.modified, file.changed) = (now, now);
    }

    /// Records a change of name, which leaves the node with `difference` more links.
    pub fn relinked(&self, difference: i32) {
        let now = timestamp();
        let mut file = self.metadata.lock();
        (file.links, file.changed) = (file.links.saturating_add_signed(difference), now);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.volume.store.recount(self.xattrs.get_mut().size(), 0);
        self.volume.store.file_gone();
    }
}

impl OwnInode for Node {
    fn open_regular(self: Arc<Self>, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let Body::Regular(file) = &self.body else { return Err(Errno::NXIO) };
        Ok(Box::new(OpenRegular { file: file.clone(), node: self, writable: flags.writable() }))
    }

    fn open_fifo(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let Body::Fifo(fifo) = &self.body else { return Err(Errno::NXIO) };
        fifo.open(task, flags)
    }
}

impl Inode for Node {
    fn id(&self) -> FileId {
        self.id
    }

    fn kind(&self) -> FileKind {
        self.kind
    }

    fn metadata(&self) -> Result<Metadata> {
        let file = *self.metadata.lock();
        Ok(match &self.body {
            Body::Directory(directory) => Metadata { size: directory.lock().size(), ..file },
            Body::Regular(regular) => {
                let contents = &mut regular.lock().contents;
                Metadata { size: contents.size(), blocks: contents.measure()? / 512, ..file }
            }
            Body::Symlink(target) => Metadata { size: target.len() as u64, ..file },
            Body::Device(number) => Metadata { rdev: *number, ..file },
            Body::Fifo(_) | Body::Socket => file,
        })
    }

    fn permit(&self, who: &Credentials, access: Access) -> Result {
        who.permit(&self.metadata.lock(), access)
    }

    fn change(&self, change: Change) -> Result {
        if let (Change::Mode(mode), Body::Regular(regular)) = (change, &self.body)
            && (mode ^ self.metadata.lock().mode) & 0o111 != 0
        {
            regular.lock().seals.check_absent(Seals::EXEC)?;
        }
        self.metadata.lock().apply(change, timestamp());
        Ok(())
    }

    fn truncate(&self, length: u64) -> Result {
        let Body::Regular(regular) = &self.body else { return Err(Errno::INVAL) };
        regular.lock().resize(length)?;
        self.modified();
        Ok(())
    }

    fn xattr(&self, request: Xattr) -> Result<Vec<u8>> {
        let is_change = request.is_change();
        let bytes = self.xattrs.lock().serve(&self.volume.store, request)?;
        if is_change {
            self.metadata.lock().changed = timestamp();
        }
        Ok(bytes)
    }

    fn file_system(&self) -> Result<StatFs> {
        Ok(self.volume.store.describe(self.volume.device))
    }

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        libfs::open(self, task, flags)
    }

    fn read_link(&self, _: &Task) -> Result<Link> {
        let Body::Symlink(target) = &self.body else { return Err(Errno::INVAL) };
        self.accessed();
        Ok(Link::Path(target.to_vec()))
    }

    fn lookup(self: Arc<Self>, _: &Task, name: &[u8]) -> Result<Found> {
        Ok(Found { inode: self.entry(name)?.ok_or(Errno::NOENT)?, metadata: None })
    }

    fn list(&self, _: &Task) -> Result<Vec<DirEntry>> {
        let entries = self.directory()?.list();
        self.accessed();
        Ok(entries)
    }

    fn create(
        self: Arc<Self>,
        name: &[u8],
        node: NewNode<'_>,
        owner: Owner,
    ) -> Result<Arc<dyn Inode>> {
        self.volume.store.room_for_file()?;
        let node = Self::new(&self.volume, node, owner);
        self.add_new(name, &node)?;
        Ok(node)
    }

    fn create_nameless(
        self: Arc<Self>,
        task: &Task,
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        self.volume.store.room_for_file()?;
        let node = Self::new(&self.volume, NewNode::Regular, owner);
        node.relinked(-1);
        node.linkable.begin(flags);
        Ok(Opened { ops: node.clone().open(task, flags)?, inode: node })
    }

    fn link(&self, name: &[u8], target: &Arc<dyn Inode>) -> Result {
        let target = self.sibling(target)?;
        let links = target.metadata.lock().links;
        target.linkable.link(links, || self.add_link(name, &target))
    }

    fn remove(&self, name: &[u8], child: &Arc<dyn Inode>) -> Result {
        self.remove_entry(name, child.kind())
    }

    fn rename(
        &self,
        name: &[u8],
        to: &Arc<dyn Inode>,
        new_name: &[u8],
        flags: RenameFlags,
    ) -> Result {
        self.move_entry(name, &*self.sibling(to)?, new_name, flags)
    }
}

//! An inode of a store as an [`Inode`].

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use linux_raw_sys::general::ECRYPTFS_SUPER_MAGIC;

use super::file::OpenFile;
use super::{State, Volume};
use crate::abi::fs::{
    Change, DirEntry, FileId, FileKind, Metadata, NAME_MAX, OpenFlags, RenameFlags, StatFs,
};
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::fs::libfs::{self, Linkable, OwnInode};
use crate::fs::{FileOps, Found, Inode, Link, NewNode, Opened, Owner};
use crate::ipc::pipe::Fifo;
use crate::pal::host_io;
use crate::process::Task;
use crate::protected::vault::GUEST;
use crate::time::timestamp;

/// A hold on an inode, which keeps it in the store although it may have no name.
pub struct Node {
    volume: Arc<Volume>,
    pub number: u64,
    kind: FileKind,
}

/// What the nodes of one inode share.
#[derive(Default)]
pub struct Held {
    nodes: usize,
    fifo: Option<Arc<Fifo>>,
    linkable: Linkable,
}

impl Node {
    pub(super) fn new(volume: &Arc<Volume>, state: &mut State, number: u64) -> Result<Arc<Self>> {
        let kind = state.store.metadata(number)?.kind;
        state.held.entry(number).or_default().nodes += 1;
        Ok(Arc::new(Self { volume: volume.clone(), number, kind }))
    }

    pub(super) fn with<T>(&self, act: impl FnOnce(&mut State) -> T) -> T {
        self.volume.with(act)
    }

    /// Makes a file that has no name yet.
    fn make(&self, new: NewNode<'_>, owner: Owner) -> Result<Arc<Self>> {
        let like = self.to_store(libfs::new_metadata(FileId::default(), new, owner));
        let target = if let NewNode::Symlink(target) = new { target } else { b"" };
        self.with(|state| {
            let number = state.store.create(&like, target)?;
            Self::new(&self.volume, state, number)
        })
    }

    /// The files of the sandbox's user are stored as nobody's in particular, so that a vault can be
    /// taken to another account.
    fn to_store(&self, file: Metadata) -> Metadata {
        let (user, stored) = (self.volume.user, |id, own| if id == own { GUEST } else { id });
        Metadata { uid: stored(file.uid, user.uid), gid: stored(file.gid, user.gid), ..file }
    }

    fn to_guest(&self, file: Metadata) -> Metadata {
        let (user, shown) = (self.volume.user, |id, own| if id == GUEST { own } else { id });
        let (uid, gid) = (shown(file.uid, user.uid), shown(file.gid, user.gid));
        Metadata { id: self.id(), uid, gid, ..file }
    }
}

fn number_of(inode: &Arc<dyn Inode>) -> Result<u64> {
    (&**inode as &dyn Any).downcast_ref().map(|node: &Node| node.number).ok_or(Errno::XDEV)
}

impl Drop for Node {
    fn drop(&mut self) {
        self.with(|state| {
            let held = state.held.entry(self.number).or_default();
            held.nodes -= 1;
            if held.nodes > 0 {
                return;
            }
            state.held.remove(&self.number);
            // If the inode cannot be freed now, the next mount tries again.
            if state.store.forget(self.number) == Ok(true) {
                state.discard_page_cache(self.number);
            }
        });
    }
}

impl OwnInode for Node {
    fn open_regular(self: Arc<Self>, _: OpenFlags) -> Result<Box<dyn FileOps>> {
        Ok(Box::new(OpenFile(self)))
    }

    fn open_fifo(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let fifo = self.with(|state| {
            state.held.entry(self.number).or_default().fifo.get_or_insert_default().clone()
        });
        fifo.open(task, flags)
    }
}

impl Inode for Node {
    fn id(&self) -> FileId {
        FileId { device: self.volume.device, inode: self.number }
    }

    fn kind(&self) -> FileKind {
        self.kind
    }

    fn metadata(&self) -> Result<Metadata> {
        self.with(|state| state.store.metadata(self.number)).map(|file| self.to_guest(file))
    }

    fn change(&self, change: Change) -> Result {
        self.with(|state| {
            if matches!(change, Change::Times { .. }) {
                // Or what was written through a mapping would later bring its own time.
                state.write_back(self.number)?;
            }
            let mut file = self.to_guest(state.store.metadata(self.number)?);
            file.apply(change, timestamp());
            state.store.set_attributes(self.number, &self.to_store(file))
        })
    }

    fn truncate(&self, length: u64) -> Result {
        self.with(|state| state.resize(self.number, length))
    }

    fn xattr(&self, request: Xattr) -> Result<Vec<u8>> {
        self.with(|state| state.store.xattr(self.number, request))
    }

    fn file_system(&self) -> Result<StatFs> {
        let (magic, id) = (ECRYPTFS_SUPER_MAGIC.into(), self.volume.device);
        Ok(StatFs {
            magic,
            id,
            name_max: NAME_MAX as u64,
            ..host_io().file_system(&self.volume.handle)?
        })
    }

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        libfs::open(self, task, flags)
    }

    fn read_link(&self, _: &Task) -> Result<Link> {
        self.with(|state| state.store.read_link(self.number)).map(Link::Path)
    }

    fn lookup(self: Arc<Self>, _: &Task, name: &[u8]) -> Result<Found> {
        let inode = self.with(|state| {
            let number = state.store.lookup((self.number, name))?;
            Self::new(&self.volume, state, number)
        })?;
        Ok(Found { inode, metadata: None })
    }

    fn list(&self, _: &Task) -> Result<Vec<DirEntry>> {
        self.with(|state| state.store.list(self.number))
    }

    fn sync_directory(&self) -> Result {
        self.with(|state| state.store.sync())
    }

    fn create(
        self: Arc<Self>,
        name: &[u8],
        node: NewNode<'_>,
        owner: Owner,
    ) -> Result<Arc<dyn Inode>> {
        let node = self.make(node, owner)?;
        self.with(|state| state.store.link((self.number, name), node.number))?;
        Ok(node)
    }

    fn create_nameless(
        self: Arc<Self>,
        task: &Task,
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        let node = self.make(NewNode::Regular, owner)?;
        self.with(|state| state.held.entry(node.number).or_default().linkable.begin(flags));
        Ok(Opened { ops: node.clone().open(task, flags)?, inode: node })
    }

    fn link(&self, name: &[u8], target: &Arc<dyn Inode>) -> Result {
        let target = number_of(target)?;
        self.with(|State { store, held, .. }| {
            let linkable = &held.entry(target).or_default().linkable;
            linkable.link(store.metadata(target)?.links, || store.link((self.number, name), target))
        })
    }

    fn remove(&self, name: &[u8], _: &Arc<dyn Inode>) -> Result {
        self.with(|state| state.store.remove((self.number, name)))
    }

    fn rename(
        &self,
        name: &[u8],
        to: &Arc<dyn Inode>,
        new_name: &[u8],
        flags: RenameFlags,
    ) -> Result {
        let (from, to) = ((self.number, name), (number_of(to)?, new_name));
        self.with(|state| state.store.rename(from, to, flags))
    }
}

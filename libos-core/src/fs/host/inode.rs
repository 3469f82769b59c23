//! A host file as an [`Inode`].

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;

use super::descriptor_cache::Version;
use super::node::{HostName, Location, Node};
use super::{HostFile, stream};
use crate::abi::fs::{
    Access, Change, DirEntry, FileId, FileKind, Metadata, OpenFlags, RenameFlags, StatFs,
};
use crate::abi::xattr::{Namespace, Xattr};
use crate::abi::{Errno, Result};
use crate::fs::{Dentry, FileOps, Found, Inode, Link, NewNode, OpenDirectory, Opened, Owner};
use crate::pal::{Handle, MAX_HOST_XATTR, NewEntry, host_io};
use crate::policy::User;
use crate::process::{Credentials, Task};

/// The flags that the host's `open` is told of. The kernel acts on the others itself.
const PASSED: OpenFlags =
    OpenFlags::ACCESS_MODE.union(OpenFlags::TRUNC).union(OpenFlags::DSYNC).union(OpenFlags::SYNC);

/// What the host's `open` is told of `flags`. It is never asked for access mode 3, which Landlock
/// does not judge; that mode takes the same permissions as `O_RDWR`.
pub fn for_host(flags: OpenFlags) -> OpenFlags {
    let passed = flags & PASSED;
    if passed.contains(OpenFlags::ACCESS_MODE) { passed - OpenFlags::WRONLY } else { passed }
}

/// As [`Node::open_listing`], if the host can list a directory in steps.
pub fn open_listing(directory: &Arc<dyn Inode>) -> Option<[Arc<Handle>; 2]> {
    let node = (&**directory as &dyn Any).downcast_ref::<Node>()?;
    host_io().lists_in_steps().then(|| node.open_listing().ok())?
}

fn node_of(inode: &Arc<dyn Inode>) -> Result<Arc<Node>> {
    (inode.clone() as Arc<dyn Any + Send + Sync>).downcast().or(Err(Errno::XDEV))
}

impl Node {
    /// The file that the host has described as `name` in a volatile `directory`.
    pub fn entry(directory: &Arc<dyn Inode>, name: &[u8], found: &Metadata) -> Result<Arc<Self>> {
        let directory = node_of(directory)?;
        let host = directory.host.clone();
        Ok(Self::new(&host, found, Some(Location::Entry(directory, name.into())), false))
    }

    /// Makes an open file of `dentry`, which the host has opened with `flags` and described.
    pub fn take_over(
        task: &Task,
        dentry: &Arc<Dentry>,
        handle: Handle,
        found: &Metadata,
        flags: OpenFlags,
    ) -> Result<Box<dyn FileOps>> {
        let node = node_of(&dentry.inode)?;
        if node.kind == FileKind::Directory {
            return Ok(Box::new(OpenDirectory::over(dentry, node.adopt_listing(handle.into()))));
        }
        let handle = node.adopt(handle, flags);
        Ok(match node.kind {
            FileKind::Regular if flags.intersects(PASSED) => Box::new(HostFile::new(node, handle)),
            FileKind::Regular => {
                let (_, version) = node.take_descriptor(found);
                task.kernel.handles.descriptor_cache.note(&task.kernel, &node, &handle);
                Box::new(HostFile::new(node, handle).reusable(version))
            }
            kind => stream::open(kind, handle, flags),
        })
    }

    /// Makes an open file of the cached descriptor of `dentry`, which the host has described.
    pub fn reuse(dentry: &Dentry, found: &Metadata) -> Option<Box<dyn FileOps>> {
        let node = node_of(&dentry.inode).ok()?;
        let (handle, version) = node.take_descriptor(found);
        Some(Box::new(HostFile::new(node, handle?).reusable(version)))
    }

    fn take_descriptor(&self, found: &Metadata) -> (Option<Arc<Handle>>, Version) {
        let mut cached_descriptor = self.cached_descriptor.lock();
        cached_descriptor.confirm(found);
        cached_descriptor.take()
    }

    fn open_regular(&self, flags: OpenFlags) -> Result<Arc<Handle>> {
        // If a FIFO has taken the file's place meanwhile, the open must not wait.
        let by_name = || self.open_by_name(for_host(flags) | OpenFlags::NONBLOCK);
        if self.attribute_cache.is_some() {
            return match self.opened(flags) {
                Some((shared, _)) => Ok(shared),
                None => by_name().inspect(|handle| self.host.keep(handle.clone())),
            };
        }
        match by_name() {
            Err(Errno::STALE) => {
                let (shared, _) = self.opened(flags).ok_or(Errno::STALE)?;
                if flags.contains(OpenFlags::TRUNC) {
                    self.truncate(0)?;
                }
                Ok(shared)
            }
            outcome => outcome,
        }
    }

    /// Opens a regular file that may change, only to read it.
    fn open_or_reuse(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<HostFile> {
        let (cached_descriptor, version) = self.cached_descriptor.lock().take();
        let note = |handle: &Arc<Handle>| {
            task.kernel.handles.descriptor_cache.note(&task.kernel, &self, handle)
        };
        let handle =
            cached_descriptor.map_or_else(|| self.open_regular(flags).inspect(note), Ok)?;
        Ok(HostFile::new(self, handle).reusable(version))
    }

    fn open_stream(&self, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        let access = for_host(flags) & OpenFlags::ACCESS_MODE;
        let passed = access | flags & OpenFlags::NONBLOCK | OpenFlags::NOCTTY;
        let (handle, flags) = match task.block_on_host(|| self.open_by_name(passed)) {
            Err(Errno::STALE) => self.opened(flags).ok_or(Errno::STALE)?,
            outcome => (outcome?, passed),
        };
        Ok(stream::open(self.kind, handle, flags))
    }

    fn readable_directory(&self) -> Result<Handle> {
        host_io().open(&*self.directory()?, b".", OpenFlags::DIRECTORY, 0)
    }

    /// The regular file that the host has just made, at `location`.
    fn made(
        &self,
        handle: Handle,
        location: Option<Location>,
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        let node = Self::new(&self.host, &self.host.metadata(&handle, b"")?, location, false);
        let ops = Box::new(HostFile::new(node.clone(), node.adopt(handle, flags)));
        node.hand_to(owner);
        Ok(Opened { inode: node, ops })
    }

    /// In a container, gives a new file to whoever has made it.
    fn hand_to(&self, Owner { uid, gid, .. }: Owner) {
        if self.host.capabilities.is_some() && self.host.user != (User { uid, gid }) {
            // If the container has no right to, the file stays its own, as in any other sandbox.
            let _ = self.change(Change::Owner { uid: Some(uid), gid: Some(gid) });
        }
    }

    fn make_file(self: Arc<Self>, name: &[u8], owner: Owner, flags: OpenFlags) -> Result<Opened> {
        self.host.check_mode(FileKind::Regular, owner.mode)?;
        let passed = for_host(flags) | OpenFlags::CREAT | OpenFlags::EXCL;
        let handle = host_io().open(&*self.directory()?, name, passed, owner.mode)?;
        self.made(handle, Some(Location::Entry(self.clone(), name.into())), owner, flags)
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
        match self.attribute_cache.as_ref().filter(|attribute_cache| attribute_cache.ttl.is_fresh())
        {
            Some(attribute_cache) => Ok(attribute_cache.cached.lock().metadata),
            None => self.fetch_metadata(),
        }
    }

    fn judged_by_host(&self, who: &Credentials) -> bool {
        self.host.stands_for(who)
    }

    fn permit(&self, who: &Credentials, access: Access) -> Result {
        if self.judged_by_host(who) { Ok(()) } else { who.permit(&self.metadata()?, access) }
    }

    fn ask_host(&self, access: Access) -> Result {
        let cached = self.fresh_attributes();
        if cached.is_some_and(|cached| cached.lock().granted.contains(access)) {
            return Ok(());
        }
        match self.place() {
            Ok(HostName { directory, name }) => host_io().access(&directory, &name, access),
            Err(error) => Err(error),
        }
        .or_else(|error| match error {
            // The host cannot be asked about a file that has no name.
            Errno::STALE | Errno::NOENT => {
                Credentials::of(self.host.user).permit(&self.metadata()?, access)
            }
            // That may be its parent's refusal, which does not concern one who has it open.
            Errno::ACCES if self.kind == FileKind::Directory => {
                host_io().access(&*self.directory()?, b".", access)
            }
            error => Err(error),
        })?;
        if let Some(cached) = cached {
            cached.lock().granted.insert(access);
        }
        Ok(())
    }

    fn change(&self, change: Change) -> Result {
        if let Change::Mode(mode) = change {
            self.host.check_mode(self.kind, mode)?;
        }
        host_io().change(&*self.handle(OpenFlags::PATH)?, self.host.translate(change)?)
    }

    fn truncate(&self, length: u64) -> Result {
        // A watcher would hear the file being closed, if it were opened for this.
        let is_watched = self.host.kernel.upgrade().is_some_and(|kernel| kernel.watches.any());
        let handle = match self.opened(OpenFlags::WRONLY) {
            Some((handle, _)) => handle,
            None if is_watched => self.open_by_name(OpenFlags::PATH)?,
            None => self.open_by_name(OpenFlags::WRONLY | OpenFlags::NONBLOCK)?,
        };
        host_io().set_length(&handle, length)
    }

    fn xattr(&self, request: Xattr) -> Result<Vec<u8>> {
        if request.name().is_some_and(|name| !Namespace::User.holds(name)) {
            return Err(Errno::OPNOTSUPP);
        }
        let handle = match (&request, self.kind) {
            (Xattr::Set { value, .. }, _) if value.len() > MAX_HOST_XATTR => {
                return Err(Errno::TOOBIG);
            }
            _ if request.is_change() => self.handle(OpenFlags::PATH),
            (_, FileKind::Directory) => self.readable_directory().map(Arc::new),
            (_, FileKind::Regular) => self.handle(OpenFlags::RDONLY | OpenFlags::NONBLOCK),
            _ => return Ok(Vec::new()),
        };
        match handle {
            // Listing takes no permission, and no name in the list could be used.
            Err(Errno::ACCES | Errno::STALE) if request.name().is_none() => Ok(Vec::new()),
            handle => host_io().xattr(&*handle?, request),
        }
    }

    fn file_system(&self) -> Result<StatFs> {
        host_io().file_system(&*self.handle(OpenFlags::PATH)?)
    }

    fn open(self: Arc<Self>, task: &Task, flags: OpenFlags) -> Result<Box<dyn FileOps>> {
        match self.kind {
            FileKind::Regular if self.attribute_cache.is_none() && !flags.intersects(PASSED) => {
                Ok(Box::new(self.open_or_reuse(task, flags)?))
            }
            FileKind::Regular => {
                let handle = self.open_regular(flags)?;
                Ok(Box::new(HostFile::new(self, handle)))
            }
            _ => self.open_stream(task, flags),
        }
    }

    fn hold(&self) -> Result<Option<Arc<Handle>>> {
        if self.kind == FileKind::Directory {
            return self.directory().map(Some);
        }
        // To share another file's handle would keep a FIFO from ending when that file is closed.
        match self.open_by_name(OpenFlags::PATH) {
            Err(Errno::STALE) => self.handle(OpenFlags::PATH).map(Some),
            held => held.map(Some),
        }
    }

    fn read_link(&self, _: &Task) -> Result<Link> {
        let ask = || self.place().and_then(|at| host_io().read_link(&at.directory, &at.name));
        self.remember(|cached| &mut cached.target, ask).map(Link::Path)
    }

    fn lookup(self: Arc<Self>, _: &Task, name: &[u8]) -> Result<Found> {
        let (inode, metadata) = self.child(name)?;
        Ok(Found { inode, metadata: Some(metadata) })
    }

    fn revalidate(&self) -> Option<Metadata> {
        let HostName { directory, name } = self.place().ok()?;
        let found = self.host.metadata(&directory, &name).ok();
        let found = found.filter(|it| self.is(it))?;
        self.cached_descriptor.lock().confirm(&found);
        self.confirm(&found);
        Some(found)
    }

    fn is_at(&self, from: &Arc<dyn Inode>, path: &[u8]) -> bool {
        let found = || host_io().find_id(&*node_of(from)?.directory()?, path);
        // Only a handle keeps the host from giving its number to another directory.
        self.opened(OpenFlags::PATH).is_some() && found() == Ok(self.id)
    }

    fn list(&self, _: &Task) -> Result<Vec<DirEntry>> {
        self.remember(|cached| &mut cached.listing, || host_io().list(&*self.directory()?))
    }

    fn sync_directory(&self) -> Result {
        host_io().sync(&self.readable_directory()?, false)
    }

    fn sync_file_system(&self) -> Result {
        let open =
            || [OpenFlags::RDONLY, OpenFlags::WRONLY].into_iter().find_map(|it| self.opened(it));
        let handle = match self.kind {
            FileKind::Directory => Arc::new(self.readable_directory()?),
            _ => open().ok_or(Errno::BADF)?.0,
        };
        host_io().sync_file_system(Some(&handle))
    }

    fn create(
        self: Arc<Self>,
        name: &[u8],
        node: NewNode<'_>,
        owner: Owner,
    ) -> Result<Arc<dyn Inode>> {
        let mode = owner.mode;
        let entry = match node {
            NewNode::Regular => return Ok(self.make_file(name, owner, OpenFlags::RDONLY)?.inode),
            NewNode::Directory => NewEntry::Directory { mode },
            NewNode::Fifo => NewEntry::Fifo { mode },
            NewNode::Socket => NewEntry::Socket { mode },
            NewNode::Symlink(target) => NewEntry::Symlink { target },
            NewNode::Device(..) => return Err(Errno::PERM),
        };
        self.host.check_mode(node.kind(), mode)?;
        // It stays open, so that nothing after the change needs a handle.
        let directory = self.directory()?;
        host_io().create(&directory, name, entry)?;
        let (made, _) = self.child(name)?;
        made.hand_to(owner);
        Ok(made)
    }

    fn create_open(
        self: Arc<Self>,
        _: &Task,
        name: &[u8],
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        self.make_file(name, owner, flags)
    }

    fn create_nameless(
        self: Arc<Self>,
        _: &Task,
        owner: Owner,
        flags: OpenFlags,
    ) -> Result<Opened> {
        // The host links only what has a name. A program that may want to falls back on this error.
        if !flags.contains(OpenFlags::EXCL) {
            return Err(Errno::OPNOTSUPP);
        }
        let passed = for_host(flags) | OpenFlags::TMPFILE | OpenFlags::DIRECTORY | OpenFlags::EXCL;
        self.made(
            host_io().open(&*self.directory()?, b".", passed, owner.mode)?,
            None,
            owner,
            flags,
        )
    }

    fn link(&self, name: &[u8], target: &Arc<dyn Inode>) -> Result {
        let from = match node_of(target)?.place() {
            Err(Errno::STALE) => return Err(Errno::NOENT),
            place => place?,
        };
        let entry = NewEntry::Link { directory: &from.directory, name: &from.name };
        host_io().create(&*self.directory()?, name, entry)
    }

    fn remove(&self, name: &[u8], child: &Arc<dyn Inode>) -> Result {
        // Otherwise the host would count the file as still in use.
        node_of(child)?.close_idle_handles();
        host_io().remove(&*self.directory()?, name, child.kind() == FileKind::Directory)
    }

    fn rename(
        &self,
        name: &[u8],
        to: &Arc<dyn Inode>,
        new_name: &[u8],
        flags: RenameFlags,
    ) -> Result {
        let (from, to) = (self.directory()?, node_of(to)?.directory()?);
        host_io().rename((&from, name), (&to, new_name), flags)
    }

    fn moved(&self, to: &Arc<dyn Inode>, name: &[u8]) {
        match node_of(to) {
            Ok(directory) => self.move_to(Location::Entry(directory, name.into())),
            Err(_) => self.lose_name(),
        }
    }

    fn removed(&self) {
        self.lose_name();
    }
}

//! Dentries and the dcache, like Linux's `fs/dcache.c`.
//!
//! While a name is in use it has one dentry, which follows it through renames. So `..` and `getcwd`
//! are answered here, and never lead out of a mount. A child holds its parent; a parent holds a
//! child only while that is a mount, or is among the names that the cache keeps.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicIsize};

use super::file_mount::FileMount;
use super::{Found, Inode, Watches};
use crate::Kernel;
use crate::abi::fs::{FileKind, Metadata, NAME_MAX};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::policy::NamePattern;
use crate::process::Task;
use crate::sync::{Mutex, MutexGuard, RwLock};
use crate::time::Ttl;

/// How far a mount's names can be remembered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coherence {
    /// They never change, so even the absence of one is remembered.
    Fixed,
    /// They seldom change, so a name or its absence is believed while it is [fresh](Ttl).
    Cached,
    /// They change only through dentries.
    Private,
    /// They may change at any moment, so each is looked up again at each use.
    Volatile,
}

impl Coherence {
    /// Whether a name may change behind the kernel's back.
    pub fn may_change(self) -> bool {
        matches!(self, Self::Cached | Self::Volatile)
    }
}

/// A mounted file system, like Linux's `struct mount`.
pub struct Mount {
    /// As `/proc/mounts` gives it.
    pub file_system: &'static str,
    pub read_only: bool,
    pub coherence: Coherence,
    /// The sandbox's, since a host file may be in several mounts.
    pub(super) watches: Arc<Watches>,
    /// Present if this is one host file, which the host may replace.
    pub(super) file: Option<FileMount>,
}

impl Mount {
    pub fn new(
        file_system: &'static str,
        read_only: bool,
        coherence: Coherence,
        watches: &Arc<Watches>,
    ) -> Arc<Self> {
        Arc::new(Self { file_system, read_only, coherence, watches: watches.clone(), file: None })
    }
}

/// One name for an inode in the view: Linux's `struct dentry`.
pub struct Dentry {
    pub inode: Arc<dyn Inode>,
    pub mount: Arc<Mount>,
    pub kind: FileKind,
    /// How many have it open for writing; or below zero, how many run it.
    pub(super) write_count: AtomicIsize,
    /// Whether a mount is, or has been, attached in this directory or under it.
    leads_to_mount: AtomicBool,
    ttl: Ttl,
    place: Mutex<Position>,
    children: RwLock<Children>,
    /// Held from a change in the file system until `children` agrees with it.
    names: Mutex<()>,
}

/// A locked directory: the kernel changes no name in it but for the holder of this.
pub struct Names<'d> {
    directory: &'d Arc<Dentry>,
    _guard: MutexGuard<'d, ()>,
}

impl Names<'_> {
    pub fn get(&self, task: &Task, name: &[u8]) -> Result<Option<Arc<Dentry>>> {
        match self.directory.find(task, name, true) {
            Err(Errno::NOENT) => Ok(None),
            found => Ok(Some(found?.0)),
        }
    }
}

#[derive(Clone)]
struct Position {
    parent: Option<Arc<Dentry>>,
    name: Arc<[u8]>,
    removed: bool,
    /// The file is watched, and this was its last name. So it ends when the dentry does.
    final_name: bool,
}

#[derive(Default)]
struct Children {
    names: BTreeMap<Box<[u8]>, Child>,
    absent: usize,
    read_only: Vec<NamePattern>,
    /// Counts changes, so that a look-up that raced with one is not remembered.
    version: u64,
}

enum Child {
    Mounted(Arc<Dentry>),
    Cached(Arc<Dentry>),
    InUse(Weak<Dentry>),
    Absent(Ttl),
}

impl Child {
    fn dentry(&self) -> Option<Arc<Dentry>> {
        match self {
            Self::Mounted(dentry) | Self::Cached(dentry) => Some(dentry.clone()),
            Self::InUse(dentry) => dentry.upgrade(),
            Self::Absent(_) => None,
        }
    }
}

/// The most missing names that one directory remembers.
const MAX_ABSENT: usize = 256;

impl Dentry {
    fn new(mount: Arc<Mount>, inode: Arc<dyn Inode>, place: Position) -> Arc<Self> {
        let (kind, place) = (inode.kind(), Mutex::new(place));
        let is_cached = mount.coherence == Coherence::Cached;
        let ttl = if is_cached { Ttl::now() } else { Ttl::default() };
        Arc::new(Self {
            inode,
            mount,
            kind,
            write_count: 0.into(),
            leads_to_mount: false.into(),
            ttl,
            place,
            children: RwLock::default(),
            names: Mutex::new(()),
        })
    }

    /// The root of the view, or something that is in no directory and that `/proc` shows as
    /// `label`.
    pub fn nameless(mount: Arc<Mount>, label: Vec<u8>, inode: Arc<dyn Inode>) -> Arc<Self> {
        Self::new(
            mount,
            inode,
            Position { parent: None, name: label.into(), removed: false, final_name: false },
        )
    }

    /// A file that is made in this directory without a name, and shown as a removed `name`.
    pub fn unlisted(self: &Arc<Self>, name: &[u8], inode: Arc<dyn Inode>) -> Arc<Self> {
        Self::new(self.mount.clone(), inode, Position { removed: true, ..self.place_for(name) })
    }

    fn place_for(self: &Arc<Self>, name: &[u8]) -> Position {
        Position {
            parent: Some(self.clone()),
            name: name.into(),
            removed: false,
            final_name: false,
        }
    }

    pub fn parent(&self) -> Option<Arc<Self>> {
        self.place.lock().parent.clone()
    }

    pub fn name(&self) -> Arc<[u8]> {
        self.place.lock().name.clone()
    }

    pub fn is_removed(&self) -> bool {
        self.place.lock().removed
    }

    /// Refuses a directory that has been removed. One that has only vanished from a volatile mount
    /// may have been moved, and its file system knows best.
    pub fn check_alive(&self) -> Result {
        let is_unlinked = || self.inode.metadata().is_ok_and(|metadata| metadata.links == 0);
        let is_dead = self.is_removed() && (!self.mount.coherence.may_change() || is_unlinked());
        if is_dead { Err(Errno::NOENT) } else { Ok(()) }
    }

    pub fn is_mount_point(&self) -> bool {
        self.parent().is_some_and(|parent| !Arc::ptr_eq(&parent.mount, &self.mount))
    }

    /// Whether no change is allowed to `name` in this directory, or with an empty name to this
    /// file.
    pub fn is_read_only(&self, name: &[u8]) -> bool {
        let is_refused = || self.children.read().read_only.iter().any(|it| it.matches(name));
        self.mount.read_only || self.mount.coherence == Coherence::Private && is_refused()
    }

    /// For a directory that is a mount, or leads to one, and so keeps this dentry.
    pub(super) fn make_read_only(&self, names: NamePattern) {
        self.children.write().read_only.push(names);
    }

    /// Whether this is `ancestor`, or is under it.
    pub fn is_within(self: &Arc<Self>, ancestor: &Arc<Self>) -> bool {
        let mut line = core::iter::successors(Some(self.clone()), |dentry| dentry.parent());
        line.any(|dentry| Arc::ptr_eq(&dentry, ancestor))
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// The path from `root`, or from the top of the view if `root` is not above it; or the label.
    pub fn path(self: &Arc<Self>, root: &Arc<Self>) -> Vec<u8> {
        self.path_from(Some(root))
    }

    /// The path as a link in `/proc` shows it.
    pub fn label(self: &Arc<Self>, root: &Arc<Self>) -> Vec<u8> {
        let suffix: &[u8] = if self.is_removed() { b" (deleted)" } else { b"" };
        [&self.path(root), suffix].concat()
    }

    /// The path from the top of the view, and on by `rest` if there is any.
    pub fn path_to(self: &Arc<Self>, rest: &[u8]) -> Vec<u8> {
        let path = self.path_from(None);
        let slash: &[u8] = if rest.is_empty() || path == b"/" { b"" } else { b"/" };
        [&path, slash, rest].concat()
    }

    fn path_from(self: &Arc<Self>, root: Option<&Arc<Self>>) -> Vec<u8> {
        let mut names = Vec::new();
        let mut dentry = self.clone();
        while !root.is_some_and(|root| Arc::ptr_eq(&dentry, root)) {
            let Position { parent, name, .. } = dentry.place.lock().clone();
            match parent {
                Some(parent) => dentry = parent,
                None if names.is_empty() && !name.is_empty() => return name.to_vec(),
                None => break,
            }
            names.push(name);
        }
        if names.is_empty() {
            return b"/".to_vec();
        }
        names.iter().rev().flat_map(|name| [b"/", &name[..]]).flatten().copied().collect()
    }

    /// Finds `name` in this directory. The metadata comes too, if it was fetched on the way.
    pub fn child(
        self: &Arc<Self>,
        task: &Task,
        name: &[u8],
    ) -> Result<(Arc<Self>, Option<Metadata>)> {
        self.find(task, name, false)
    }

    /// What `name` led to when it was last looked up, unless that is another mount.
    pub fn known_child(&self, name: &[u8]) -> Option<Arc<Self>> {
        let child = self.children.read().names.get(name)?.dentry()?;
        Arc::ptr_eq(&child.mount, &self.mount).then_some(child)
    }

    /// For a volatile name that the caller would use without a look-up: whether it must make one after
    /// all. That is so once in each [`Ttl`].
    pub fn take_turn_for_lookup(&self) -> bool {
        let is_due = !self.ttl.is_fresh();
        if is_due {
            self.ttl.renew();
        }
        is_due
    }

    /// Whether anything but the cache holds the dentry of `name`.
    pub fn is_in_use(&self, name: &[u8]) -> bool {
        match self.children.read().names.get(name) {
            Some(Child::Cached(dentry)) => Arc::strong_count(dentry) > 1,
            Some(Child::Mounted(_) | Child::InUse(_)) => true,
            Some(Child::Absent(_)) | None => false,
        }
    }

    /// Differs once a name in this directory has been recorded or forgotten.
    pub fn version(&self) -> u64 {
        self.children.read().version
    }

    /// Records that `name` has led to `inode`, at some time since the directory had that `version`.
    pub fn found(
        self: &Arc<Self>,
        task: &Task,
        name: &[u8],
        inode: Arc<dyn Inode>,
        version: u64,
    ) -> Arc<Self> {
        let names = self.lock_names();
        if self.version() == version {
            return self.created(task, name, inode);
        }
        let again = names.get(task, name).ok().flatten();
        let is_same = |it: &Arc<Self>| (it.inode.id(), it.kind) == (inode.id(), inode.kind());
        again.filter(is_same).unwrap_or_else(|| {
            inode.removed();
            self.unlisted(name, inode)
        })
    }

    pub fn lock_names(self: &Arc<Self>) -> Names<'_> {
        Names { directory: self, _guard: self.names.lock() }
    }

    fn find(
        self: &Arc<Self>,
        task: &Task,
        name: &[u8],
        names_are_locked: bool,
    ) -> Result<(Arc<Self>, Option<Metadata>)> {
        if name.len() > NAME_MAX {
            return Err(Errno::NAMETOOLONG);
        }
        let coherence = self.mount.coherence;
        let remembers_absence = matches!(coherence, Coherence::Fixed | Coherence::Cached);
        let is_current = |ttl: &Ttl| match coherence {
            Coherence::Fixed | Coherence::Private => true,
            Coherence::Cached => ttl.is_fresh(),
            Coherence::Volatile => false,
        };
        loop {
            let children = self.children.read();
            let version = children.version;
            let known = match children.names.get(name) {
                Some(Child::Mounted(root)) => {
                    let root = root.clone();
                    drop(children);
                    return match root.mount.file.as_ref().filter(|_| !names_are_locked) {
                        Some(file) => file.revalidate(&task.kernel),
                        None => Ok((root, None)),
                    };
                }
                Some(Child::Absent(ttl)) if is_current(ttl) => {
                    return Err(Errno::NOENT);
                }
                child => child.and_then(Child::dentry),
            };
            drop(children);
            let known = match known {
                Some(known) if is_current(&known.ttl) => return Ok((known, None)),
                Some(known) if let Some(metadata) = known.inode.revalidate() => {
                    if coherence == Coherence::Cached {
                        known.ttl.renew();
                    }
                    return Ok((known, Some(metadata)));
                }
                doubtful => doubtful,
            };

            let found = self.inode.clone().lookup(task, name);
            if let (Some(known), Ok(Found { inode, metadata })) = (&known, &found)
                && (known.inode.id(), known.kind) == (inode.id(), inode.kind())
            {
                return Ok((known.clone(), *metadata));
            }

            if let (None, Err(error)) = (&known, &found)
                && !remembers_absence
            {
                return Err(*error);
            }

            let _names = (!names_are_locked).then(|| self.names.lock());
            let mut children = self.children.write();
            if children.version != version {
                continue;
            }
            let (child, outcome) = match found {
                Ok(Found { inode, metadata }) => {
                    let dentry = Self::new(self.mount.clone(), inode, self.place_for(name));
                    (Some(Child::Cached(dentry.clone())), Ok((dentry, metadata)))
                }
                Err(Errno::NOENT) => {
                    let was_absent = matches!(children.names.get(name), Some(Child::Absent(_)));
                    let remember = was_absent || remembers_absence && children.absent < MAX_ABSENT;
                    (remember.then(|| Child::Absent(Ttl::now())), Err(Errno::NOENT))
                }
                Err(error) => return Err(error),
            };
            let stale = children.replace(name, child);
            drop(children);
            Self::forget(stale);
            return outcome.inspect(|(dentry, _)| task.kernel.dentries.admit(dentry));
        }
    }

    /// Puts the root of `mount` at `name`, over whatever the file system has there.
    pub fn attach(
        self: &Arc<Self>,
        kernel: &Kernel,
        name: &[u8],
        mount: Arc<Mount>,
        root: Arc<dyn Inode>,
    ) -> Arc<Self> {
        let dentry = Self::new(mount, root, self.place_for(name));
        self.mark_way_to_mount();
        let covered = self.children.write().replace(name, Some(Child::Mounted(dentry.clone())));
        drop(covered);
        let mut attached = kernel.dentries.attached.lock();
        if attached.len() == attached.capacity() {
            attached.retain(|root| root.strong_count() > 0);
        }
        attached.push(Arc::downgrade(&dentry));
        dentry
    }

    fn mark_way_to_mount(self: &Arc<Self>) {
        let line = core::iter::successors(Some(self.clone()), |dentry| dentry.parent());
        line.for_each(|directory| directory.leads_to_mount.store(true, Relaxed));
    }

    /// If not, no path from this directory enters another mount, but by `..` or a link.
    pub fn leads_to_mount(&self) -> bool {
        self.leads_to_mount.load(Relaxed)
    }

    /// Whether a mount may be at `name`, or under it.
    pub fn has_mount_under(&self, name: &[u8]) -> bool {
        self.has_mount_at(name) || self.known_child(name).is_some_and(|it| it.leads_to_mount())
    }

    pub fn has_mount_at(&self, name: &[u8]) -> bool {
        matches!(self.children.read().names.get(name), Some(Child::Mounted(_)))
    }

    /// The mounts that are attached directly in this directory.
    pub fn mounted(&self) -> Vec<Arc<Self>> {
        let children = self.children.read();
        let mounts = children.names.values().filter(|child| matches!(child, Child::Mounted(_)));
        mounts.filter_map(Child::dentry).collect()
    }

    /// Records that the file system has made `inode` under `name`.
    pub fn created(self: &Arc<Self>, task: &Task, name: &[u8], inode: Arc<dyn Inode>) -> Arc<Self> {
        let dentry = Self::new(self.mount.clone(), inode, self.place_for(name));
        let stale = self.children.write().replace(name, Some(Child::Cached(dentry.clone())));
        Self::forget(stale);
        task.kernel.dentries.admit(&dentry);
        dentry
    }

    /// Records that the file system has removed `name`.
    pub fn removed(&self, name: &[u8]) {
        let stale = self.children.write().replace(name, None);
        Self::forget(stale);
    }

    /// Records that the file system has moved this file to `name` in `to`. What had been there is
    /// still to be moved in its turn, or marked as removed.
    pub fn moved(self: &Arc<Self>, to: &Arc<Self>, name: &[u8]) {
        self.inode.moved(&to.inode, name);
        if self.leads_to_mount() {
            to.mark_way_to_mount();
        }
        let old = core::mem::replace(&mut *self.place.lock(), to.place_for(name));
        let this = Arc::as_ptr(self);
        let vacated = old.parent.as_ref().and_then(|parent| parent.release(&old.name, this, None));
        let displaced = to.children.write().replace(name, Some(Child::InUse(Arc::downgrade(self))));
        drop((vacated, displaced));
    }

    pub fn mark_removed(&self) {
        self.place.lock().removed = true;
        self.inode.removed();
    }

    /// Records that the file has no name left.
    pub(super) fn mark_final(&self) {
        self.place.lock().final_name = true;
    }

    fn forget(stale: Option<Child>) {
        if let Some(dentry) = stale.and_then(|child| child.dentry()) {
            dentry.mark_removed();
        }
    }

    /// Replaces the entry for `name`, if it is still that of `child` and no mount.
    fn release(&self, name: &[u8], child: *const Self, with: Option<Child>) -> Option<Child> {
        let mut children = self.children.write();
        let current = match children.names.get(name)? {
            Child::Cached(dentry) => Arc::as_ptr(dentry),
            Child::InUse(dentry) => dentry.as_ptr(),
            Child::Mounted(_) | Child::Absent(_) => return None,
        };
        (current == child).then(|| children.replace(name, with))?
    }
}

impl Children {
    /// Returns the old entry, for the caller to drop with the lock released.
    fn replace(&mut self, name: &[u8], child: Option<Child>) -> Option<Child> {
        let absent = |child: &Option<Child>| usize::from(matches!(child, Some(Child::Absent(_))));
        self.absent += absent(&child);
        let old = match child {
            Some(child) => self.names.insert(name.into(), child),
            None => self.names.remove(name),
        };
        self.absent -= absent(&old);
        self.version += 1;
        old
    }
}

impl Drop for Dentry {
    fn drop(&mut self) {
        if self.place.get_mut().final_name {
            self.notify_self(InotifyMask::DELETE_SELF);
        }
        // A loop, since recursion through a very deep tree would overflow the kernel's stack.
        let this: *const Self = self;
        let place = self.place.get_mut();
        let mut above = place.parent.take();
        if let Some(parent) = &above {
            parent.release(&place.name, this, None);
        }
        while let Some(dentry) = above.take().filter(|dentry| Arc::strong_count(dentry) == 1) {
            above = dentry.parent();
        }
    }
}

/// The dcache. It keeps the names that were found most recently, although nothing uses them.
#[derive(Default)]
pub struct DentryCache {
    /// Held while a name moves to another directory, so that two moves cannot make a cycle.
    rename_lock: Mutex<()>,
    /// These have a smaller share, because each may hold a listing or a host handle.
    directories: Mutex<VecDeque<Weak<Dentry>>>,
    others: Mutex<VecDeque<Weak<Dentry>>>,
    /// The roots of mounts.
    attached: Mutex<Vec<Weak<Dentry>>>,
}

/// The two directories of a rename, locked.
pub struct RenameLock<'d> {
    pub old: Names<'d>,
    /// Unless it is the same.
    pub new: Option<Names<'d>>,
    _rename_lock: Option<MutexGuard<'d, ()>>,
}

impl DentryCache {
    pub fn lock_for_rename<'d>(
        &'d self,
        old: &'d Arc<Dentry>,
        new: &'d Arc<Dentry>,
    ) -> RenameLock<'d> {
        // Only the holder of `rename_lock` takes two `Dentry::names`, so their order is free.
        let apart = !Arc::ptr_eq(old, new);
        let _rename_lock = apart.then(|| self.rename_lock.lock());
        RenameLock { old: old.lock_names(), new: apart.then(|| new.lock_names()), _rename_lock }
    }

    fn admit(&self, dentry: &Arc<Dentry>) {
        let (queue, limit) =
            if dentry.is_directory() { (&self.directories, 512) } else { (&self.others, 8192) };
        let mut queue = queue.lock();
        queue.push_back(Arc::downgrade(dentry));
        let oldest = if queue.len() > limit { queue.pop_front() } else { None };
        drop(queue);
        oldest.into_iter().for_each(Self::evict);
    }

    /// Lets go of every name that is not in use.
    pub fn clear(&self) {
        for queue in [&self.others, &self.directories] {
            let names = core::mem::take(&mut *queue.lock());
            names.into_iter().for_each(Self::evict);
        }
    }

    /// Lets go of the mounts too, so that no parent holds a child, and the view can be freed.
    pub fn dismantle(&self) {
        self.clear();
        let attached = core::mem::take(&mut *self.attached.lock());
        for root in attached.iter().filter_map(Weak::upgrade) {
            root.parent().inspect(|parent| parent.removed(&root.name()));
        }
    }

    fn evict(dentry: Weak<Dentry>) {
        let Some(dentry) = dentry.upgrade() else { return };
        let Position { parent, name, .. } = dentry.place.lock().clone();
        let in_use = Some(Child::InUse(Arc::downgrade(&dentry)));
        if let Some(parent) = parent {
            parent.release(&name, Arc::as_ptr(&dentry), in_use);
        }
    }
}

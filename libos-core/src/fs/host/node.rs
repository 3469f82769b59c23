//! How one host file is reached: by a handle if it has one, and else by its name.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use super::attribute_cache::{AttributeCache, CachedAttributes};
use super::descriptor_cache::CachedDescriptor;
use super::{Host, MountSource};
use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, host_io};
use crate::sync::Mutex;

pub struct Node {
    pub host: Arc<Host>,
    pub id: FileId,
    pub kind: FileKind,
    /// Only in the system view.
    pub attribute_cache: Option<AttributeCache>,
    pub cached_descriptor: Mutex<CachedDescriptor>,
    reach: Mutex<Reach>,
}

/// Where a file was last seen.
#[derive(Clone)]
pub enum Location {
    /// Under this name in this directory.
    Entry(Arc<Node>, Arc<[u8]>),
    /// It is the root that a mount began with.
    Root(Arc<MountSource>),
    /// It has taken the place of that root, and is held by this handle.
    Successor(Arc<MountSource>, Arc<Handle>),
}

/// A name in a host directory.
pub struct HostName {
    pub directory: Arc<Handle>,
    pub name: Arc<[u8]>,
}

struct Reach {
    location: Option<Location>,
    /// Whether it is thought to be there still.
    named: bool,
    /// A directory's handle, while the cache or a user holds it.
    directory: Weak<Handle>,
    /// The handles of the files that have it open.
    open: Vec<(Weak<Handle>, OpenFlags)>,
}

impl Node {
    pub fn new(
        host: &Arc<Host>,
        metadata: &Metadata,
        location: Option<Location>,
        is_cached: bool,
    ) -> Arc<Self> {
        let (mut directory, mut open) = (Weak::new(), Vec::new());
        match &location {
            Some(Location::Root(source)) if &*source.name == b"." => {
                directory = Arc::downgrade(&source.directory);
            }
            Some(Location::Successor(_, held)) => {
                open.push((Arc::downgrade(held), OpenFlags::PATH))
            }
            _ => {}
        }
        Arc::new(Self {
            host: host.clone(),
            id: metadata.id,
            kind: metadata.kind,
            attribute_cache: is_cached.then(|| AttributeCache::new(metadata)),
            cached_descriptor: Mutex::new(CachedDescriptor::new(metadata)),
            reach: Mutex::new(Reach { named: location.is_some(), location, directory, open }),
        })
    }

    /// Where the file is. One that has lost its name but is still open has no location: `ESTALE`.
    ///
    /// If it is not open either, only a call in progress can know of it, and that may as well have
    /// come a moment later and found whatever has the name now.
    fn location(&self) -> Result<Location> {
        let reach = self.reach.lock();
        let is_open = || reach.open.iter().any(|(handle, _)| handle.strong_count() > 0);
        reach.location.clone().filter(|_| reach.named || !is_open()).ok_or(Errno::STALE)
    }

    /// As [`location`](Self::location), in a directory that is open.
    pub fn place(&self) -> Result<HostName> {
        self.location()?.open()
    }

    pub fn move_to(&self, location: Location) {
        let mut reach = self.reach.lock();
        let former = reach.location.replace(location);
        reach.named = true;
        drop((reach, former));
    }

    pub fn lose_name(&self) {
        self.reach.lock().named = false;
        self.close_idle_handles();
    }

    pub fn close_idle_handles(&self) {
        self.cached_descriptor.lock().give_up();
        let reach = self.reach.lock();
        let of_file =
            reach.open.first().filter(|_| self.attribute_cache.is_some()).map(|(handle, _)| handle);
        let kept = of_file.unwrap_or(&reach.directory).clone();
        drop(reach);
        if kept.strong_count() > 0 {
            self.host.forget(&kept);
        }
    }

    /// A directory's handle. It is opened, with those above it, if the cache has let go of it.
    pub fn directory(&self) -> Result<Arc<Handle>> {
        let open = |node: &Self| node.reach.lock().directory.upgrade();
        if let Some(handle) = open(self) {
            return Ok(handle);
        }
        // A loop, since recursion through a very deep tree would overflow the kernel's stack.
        let (mut closed, mut location) = (Vec::new(), self.location()?);
        let mut place = loop {
            match location {
                Location::Entry(above, name) if open(&above).is_none() => {
                    location = above.location()?;
                    closed.push((above, name));
                }
                reachable => break reachable.open()?,
            }
        };
        for (above, name) in closed.into_iter().rev() {
            place = HostName { directory: above.open_directory(&place)?, name };
        }
        self.open_directory(&place)
    }

    fn open_directory(&self, HostName { directory, name }: &HostName) -> Result<Arc<Handle>> {
        let handle =
            Arc::new(host_io().open(directory, name, OpenFlags::PATH | OpenFlags::DIRECTORY, 0)?);
        // Another directory that has just taken the name serves this call, but no later one.
        if host_io().metadata(&handle, b"")?.id != self.id {
            return Ok(handle);
        }
        let mut reach = self.reach.lock();
        if let Some(earlier) = reach.directory.upgrade() {
            return Ok(earlier);
        }
        reach.directory = Arc::downgrade(&handle);
        drop(reach);
        self.host.keep(handle.clone());
        Ok(handle)
    }

    /// Opens a directory for reading. Returns a handle that holds it, and the readable one.
    pub fn open_listing(&self) -> Result<[Arc<Handle>; 2]> {
        let open = |directory: &Handle, name: &[u8]| {
            host_io().open(directory, name, OpenFlags::DIRECTORY, 0).map(Arc::new)
        };
        let held = self.reach.lock().directory.upgrade();
        if let Some(held) = held {
            return open(&held, b".").map(|readable| [held, readable]);
        }
        let HostName { directory, name } = self.place()?;
        let readable = open(&directory, &name)?;
        if host_io().metadata(&readable, b"")?.id != self.id {
            return Err(Errno::STALE);
        }
        Ok(self.adopt_listing(readable))
    }

    /// As [`open_listing`](Self::open_listing), for a directory that has been opened.
    pub fn adopt_listing(&self, readable: Arc<Handle>) -> [Arc<Handle>; 2] {
        // It serves look-ups too while it is open, but is not kept: a watcher would hear it close.
        let mut reach = self.reach.lock();
        let held = reach.directory.upgrade().unwrap_or_else(|| readable.clone());
        reach.directory = Arc::downgrade(&held);
        [held, readable]
    }

    /// A handle that is open already, and that allows the transfers which `flags` ask for.
    pub fn opened(&self, flags: OpenFlags) -> Option<(Arc<Handle>, OpenFlags)> {
        let reach = self.reach.lock();
        if let Some(directory) = reach.directory.upgrade() {
            return Some((directory, OpenFlags::PATH));
        }
        let allows = |has: OpenFlags| {
            has.readable() >= flags.readable() && has.writable() >= flags.writable()
        };
        let mut suitable = reach.open.iter().filter(|(_, has)| allows(*has));
        suitable.find_map(|(handle, has)| Some((handle.upgrade()?, *has)))
    }

    /// Notes that `handle` leads to this file, for as long as anything else holds it.
    pub fn adopt(&self, handle: Handle, flags: OpenFlags) -> Arc<Handle> {
        let handle = Arc::new(handle);
        let open = &mut self.reach.lock().open;
        // Sweeping only when the list would grow keeps the cost of an open flat.
        if open.len() == open.capacity() {
            open.retain(|(handle, _)| handle.strong_count() > 0);
        }
        open.push((Arc::downgrade(&handle), flags));
        handle
    }

    /// Opens the file anew, by its name.
    pub fn open_by_name(&self, flags: OpenFlags) -> Result<Arc<Handle>> {
        let handle = match self.location()? {
            Location::Successor(source, _) => source.open(flags)?,
            location => {
                let HostName { directory, name } = location.open()?;
                host_io().open(&directory, &name, flags, 0)?
            }
        };
        Ok(self.adopt(handle, flags))
    }

    /// Any handle that allows what `flags` ask for.
    pub fn handle(&self, flags: OpenFlags) -> Result<Arc<Handle>> {
        match self.opened(flags) {
            Some((handle, _)) => Ok(handle),
            None if self.kind == FileKind::Directory => self.directory(),
            None => self.open_by_name(flags | OpenFlags::NONBLOCK),
        }
    }

    /// The file that is `name` in this directory, and its metadata.
    pub fn child(self: &Arc<Self>, name: &[u8]) -> Result<(Arc<Self>, Metadata)> {
        let metadata = self.host.metadata(&*self.directory()?, name)?;
        let location = Location::Entry(self.clone(), name.into());
        Ok((
            Self::new(&self.host, &metadata, Some(location), self.attribute_cache.is_some()),
            metadata,
        ))
    }

    /// Whether `found` describes this file.
    pub fn is(&self, found: &Metadata) -> bool {
        (found.id, found.kind) == (self.id, self.kind)
    }

    /// Asks the host for the metadata.
    pub fn fetch_metadata(&self) -> Result<Metadata> {
        let metadata = match self.opened(OpenFlags::PATH) {
            Some((handle, _)) => self.host.metadata(&handle, b""),
            None => self.place().and_then(|at| self.host.metadata(&at.directory, &at.name)),
        };
        metadata.inspect(|metadata| self.confirm(metadata))
    }

    /// Notes what the host has just said, unless that was of another file.
    pub fn confirm(&self, metadata: &Metadata) {
        if let Some(attribute_cache) =
            self.attribute_cache.as_ref().filter(|_| metadata.id == self.id)
        {
            attribute_cache.refresh(metadata);
        }
    }

    /// For a file of the system view: what is known of it, checked if that is due.
    pub fn fresh_attributes(&self) -> Option<&Mutex<CachedAttributes>> {
        let attribute_cache = self.attribute_cache.as_ref()?;
        let is_confirmed = || self.fetch_metadata().is_ok_and(|file| file.id == self.id);
        (attribute_cache.ttl.is_fresh() || is_confirmed()).then_some(&attribute_cache.cached)
    }

    /// Gives `ask`'s answer, and for a file of the system view remembers it in `slot`.
    pub fn remember<T: Clone>(
        &self,
        slot: fn(&mut CachedAttributes) -> &mut Option<T>,
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(cached) = self.fresh_attributes() else { return ask() };
        match slot(&mut cached.lock()) {
            Some(cached) => Ok(cached.clone()),
            unknown => Ok(unknown.insert(ask()?).clone()),
        }
    }
}

impl Location {
    fn open(self) -> Result<HostName> {
        match self {
            Self::Entry(above, name) => Ok(HostName { directory: above.directory()?, name }),
            Self::Root(source) => {
                Ok(HostName { directory: source.directory.clone(), name: source.name.clone() })
            }
            // Its directory is outside the view.
            Self::Successor(..) => Err(Errno::STALE),
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // A loop, for the same reason as in `directory`.
        let mut location = self.reach.get_mut().location.take();
        while let Some(Location::Entry(above, _)) = location {
            location = Arc::into_inner(above).and_then(|mut it| it.reach.get_mut().location.take());
        }
    }
}

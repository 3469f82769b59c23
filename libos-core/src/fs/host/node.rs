//! How one host file is reached: by a handle if it has one, and else by its name.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use super::Host;
use super::spares::Spare;
use crate::abi::fs::{Access, FileId, FileKind, Metadata, OpenFlags};
use crate::abi::{Errno, Result};
use crate::pal::{DirEntry, Handle, pal};
use crate::sync::Mutex;

pub struct Node {
    pub host: Arc<Host>,
    pub id: FileId,
    pub kind: FileKind,
    /// Only in the system view.
    pub facts: Option<Facts>,
    pub spare: Mutex<Spare>,
    reach: Mutex<Reach>,
}

/// A name in a host directory.
#[derive(Clone)]
pub struct Place {
    pub directory: Arc<Handle>,
    pub name: Arc<[u8]>,
}

/// What is known of a file that never changes.
pub struct Facts {
    pub metadata: Metadata,
    /// What the host has said that it allows.
    pub granted: Mutex<Access>,
    pub target: Mutex<Option<Vec<u8>>>,
    pub listing: Mutex<Option<Vec<DirEntry>>>,
}

struct Reach {
    /// Where it was last seen.
    place: Option<Place>,
    /// Whether it is thought to be there still.
    named: bool,
    /// A directory's handle, which is kept from its first use on.
    directory: Option<Arc<Handle>>,
    /// The handles of the files that have it open.
    open: Vec<(Weak<Handle>, OpenFlags)>,
}

impl Node {
    pub fn new(
        host: &Arc<Host>,
        metadata: &Metadata,
        place: Option<Place>,
        fixed: bool,
    ) -> Arc<Self> {
        let itself = place.as_ref().filter(|place| &*place.name == b".");
        let directory = itself.map(|place| place.directory.clone());
        Arc::new(Self {
            host: host.clone(),
            id: metadata.id,
            kind: metadata.kind,
            facts: fixed.then(|| Facts {
                metadata: *metadata,
                granted: Mutex::new(Access::empty()),
                target: Mutex::default(),
                listing: Mutex::default(),
            }),
            spare: Mutex::new(Spare::new(metadata)),
            reach: Mutex::new(Reach { named: place.is_some(), place, directory, open: Vec::new() }),
        })
    }

    /// Where the file is. One that has lost its name but is still open is nowhere: `ESTALE`.
    ///
    /// If it is not open either, only a call in progress can know of it, and that may as well have
    /// come a moment later and found whatever has the name now.
    pub fn place(&self) -> Result<Place> {
        let reach = self.reach.lock();
        let is_open = || reach.open.iter().any(|(handle, _)| handle.strong_count() > 0);
        reach.place.clone().filter(|_| reach.named || !is_open()).ok_or(Errno::STALE)
    }

    pub fn move_to(&self, place: Place) {
        let mut reach = self.reach.lock();
        reach.place = Some(place);
        reach.named = true;
    }

    pub fn lose_name(&self) {
        self.spare.lock().give_up();
        self.reach.lock().named = false;
    }

    /// A directory's handle.
    pub fn directory(&self) -> Result<Arc<Handle>> {
        if let Some(handle) = &self.reach.lock().directory {
            return Ok(handle.clone());
        }
        let Place { directory, name } = self.place()?;
        let handle = pal().open(&directory, &name, OpenFlags::PATH | OpenFlags::DIRECTORY, 0)?;
        Ok(self.reach.lock().directory.get_or_insert(Arc::new(handle)).clone())
    }

    /// A handle that is open already, and that allows the transfers which `flags` ask for.
    pub fn opened(&self, flags: OpenFlags) -> Option<(Arc<Handle>, OpenFlags)> {
        let reach = self.reach.lock();
        if let Some(directory) = &reach.directory {
            return Some((directory.clone(), OpenFlags::PATH));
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
        let Place { directory, name } = self.place()?;
        Ok(self.adopt(pal().open(&directory, &name, flags, 0)?, flags))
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
    pub fn child(&self, name: &[u8]) -> Result<(Arc<Self>, Metadata)> {
        let directory = self.directory()?;
        let metadata = self.host.metadata(&directory, name)?;
        let place = Place { directory, name: name.into() };
        Ok((Self::new(&self.host, &metadata, Some(place), self.facts.is_some()), metadata))
    }

    /// Gives `ask`'s answer, and for a file that never changes remembers it in `slot`.
    pub fn remember<T: Clone>(
        &self,
        slot: fn(&Facts) -> &Mutex<Option<T>>,
        ask: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let Some(facts) = &self.facts else { return ask() };
        match &mut *slot(facts).lock() {
            Some(known) => Ok(known.clone()),
            unknown => Ok(unknown.insert(ask()?).clone()),
        }
    }
}

//! The reverse map, like Linux's `i_mmap`: for each object, the shared mappings of it.
//!
//! A large mapping costs too much to merge at every system call. So it is written back only when
//! somebody needs its stores, and it takes in only the ranges that others have changed.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::ptr;

use libos_base::abi::memory::Protection;
use libos_base::abi::time::Timespec;
use libos_core::sync::Mutex;

use super::enclave_memory::EnclaveMemory;
use super::map::{Map, Merge};
use super::shared::SMALL;
use crate::sgx::handles::{Inode, Object};
use crate::sgx::ocall;
use crate::sgx::spin::Spin;

/// A space that has fallen further behind than this many changes takes in all between them.
const MAX_STALE: usize = 64;

pub const WHOLE: Range<u64> = 0..u64::MAX;

/// Pages that show a shared object.
#[derive(Clone)]
pub struct Window {
    pub inode: Arc<Inode>,
    pub is_host_file: bool,
    pub pages: Range<u64>,
    /// As in a [`VmaFile`](super::vma::VmaFile).
    pub shift: u64,
    pub protection: Protection,
}

impl Window {
    pub fn length(&self) -> u64 {
        self.pages.end - self.pages.start
    }

    pub fn is_large(&self) -> bool {
        self.length() > SMALL
    }

    pub fn is_writable(&self) -> bool {
        self.protection.contains(Protection::WRITE)
    }

    pub fn offsets(&self) -> Range<u64> {
        self.pages.start.wrapping_add(self.shift)..self.pages.end.wrapping_add(self.shift)
    }

    /// The part that is at `addresses`.
    pub fn within(&self, addresses: &Range<u64>) -> Option<Self> {
        Some(Self { pages: overlap(&self.pages, addresses)?, ..self.clone() })
    }

    /// The addresses at which it shows `offsets`.
    pub fn addresses_of(&self, offsets: &Range<u64>) -> Option<Range<u64>> {
        let Range { start, end } = overlap(&self.offsets(), offsets)?;
        Some(start.wrapping_sub(self.shift)..end.wrapping_sub(self.shift))
    }

    /// Whether the two show a page in common.
    pub fn meets(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.inode, &other.inode) && self.addresses_of(&other.offsets()).is_some()
    }
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Option<Range<u64>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

/// Objects are known by the addresses of their [`Inode`]s, and spaces by those of their
/// [`EnclaveMemory`].
fn key<T>(it: &T) -> usize {
    ptr::from_ref(it).addr()
}

/// One space's window.
#[derive(Clone)]
pub struct Entry {
    pub window: Window,
    space: usize,
    pub map: Weak<Mutex<Map>>,
    /// Whether it is large, and may hold stores that the object does not.
    pub is_dirty: bool,
}

impl Entry {
    pub fn is_in(&self, memory: &EnclaveMemory) -> bool {
        self.space == key(memory)
    }

    /// Puts its stores at `offsets` in the object. The caller holds no `Space::map`. A failure is
    /// left for `msync` to tell of.
    pub fn write_back(&self, offsets: &Range<u64>) {
        if let Some((map, addresses)) = self.map.upgrade().zip(self.window.addresses_of(offsets)) {
            let _ = map.lock().merge(addresses, Merge::Out);
        }
    }

    /// Writes all of it back. The caller has the turn, so no more is stored meanwhile.
    pub fn clean(&self) {
        self.write_back(&WHOLE);
        let is_it = |it: &Self| (it.space, &it.window.pages) == (self.space, &self.window.pages);
        let mut rmap = RMAP.lock();
        let entries = rmap.entries(&self.window.inode);
        entries.filter(|it| is_it(it)).for_each(|it| it.is_dirty = false);
    }
}

#[derive(Default)]
struct Mapped {
    entries: Vec<Entry>,
    /// A host file's size and time, and its version, when they were last looked at.
    stamp: Option<((u64, Timespec), u64)>,
}

struct Rmap {
    objects: BTreeMap<usize, Mapped>,
    has_host_files: bool,
    /// For each space, the objects and offsets that its large windows have yet to take in.
    stale: BTreeMap<usize, Vec<(usize, Range<u64>)>>,
}

static RMAP: Spin<Rmap> =
    Spin::new(Rmap { objects: BTreeMap::new(), has_host_files: false, stale: BTreeMap::new() });

impl Rmap {
    fn entries(&mut self, inode: &Inode) -> impl Iterator<Item = &mut Entry> + use<'_> {
        self.objects.get_mut(&key(inode)).into_iter().flat_map(|it| &mut it.entries)
    }

    fn add_stale(&mut self, space: usize, object: usize, mut offsets: Range<u64>) {
        let stale = self.stale.entry(space).or_default();
        let is_full = stale.len() >= MAX_STALE;
        stale.retain(|(other, it)| {
            let is_near = is_full || it.start <= offsets.end && offsets.start <= it.end;
            let joins = *other == object && is_near;
            if joins {
                offsets = offsets.start.min(it.start)..offsets.end.max(it.end);
            }
            !joins
        });
        stale.push((object, offsets));
    }
}

/// Replaces the `old` windows of the space that owns `memory` with the `new`.
pub fn update(memory: &EnclaveMemory, map: &Weak<Mutex<Map>>, old: &[Window], new: &[Window]) {
    let (mut rmap, space) = (RMAP.lock(), key(memory));
    let entry = |window: &Window| {
        let was_dirty = rmap.entries(&window.inode).any(|it| it.is_in(memory) && it.is_dirty);
        Entry { window: window.clone(), space, map: map.clone(), is_dirty: was_dirty }
    };
    let new: Vec<_> = new.iter().map(entry).collect();
    for window in old {
        let mapped = rmap.objects.get_mut(&key(&*window.inode));
        mapped.into_iter().for_each(|it| it.entries.retain(|it| !it.is_in(memory)));
    }
    if new.is_empty() {
        rmap.stale.remove(&space);
    }
    for entry in new {
        rmap.objects.entry(key(&*entry.window.inode)).or_default().entries.push(entry);
    }
    rmap.objects.retain(|_, mapped| !mapped.entries.is_empty());
    rmap.has_host_files = rmap.objects.values().any(|it| it.entries[0].window.is_host_file);
}

/// The inode of `object`, if it has a shared mapping.
pub fn inode_if_mapped(object: &Object) -> Option<Arc<Inode>> {
    let rmap = RMAP.lock();
    // It takes a call to learn which file one of the host's is.
    let is_possible =
        if object.name().is_ok() { rmap.has_host_files } else { !rmap.objects.is_empty() };
    drop(rmap);
    let inode = is_possible.then(|| object.inode())?;
    RMAP.lock().objects.contains_key(&key(&*inode)).then_some(inode)
}

/// The windows on `offsets` of an object that are `wanted`.
pub fn find(inode: &Inode, offsets: &Range<u64>, wanted: impl Fn(&Entry) -> bool) -> Vec<Entry> {
    let mut rmap = RMAP.lock();
    let meeting = rmap.entries(inode).filter(|it| it.window.addresses_of(offsets).is_some());
    meeting.filter(|it| wanted(it)).map(|it| it.clone()).collect()
}

pub fn dirty_host_files() -> Vec<Entry> {
    let rmap = RMAP.lock();
    let all = rmap.objects.values().flat_map(|mapped| &mapped.entries);
    all.filter(|it| it.is_dirty && it.window.is_host_file).cloned().collect()
}

/// Puts in an object all that has been stored at `offsets`. The caller holds no `Space::map`.
pub fn write_back(inode: &Inode, offsets: &Range<u64>) {
    find(inode, offsets, |it| it.is_dirty).iter().for_each(|it| it.write_back(offsets));
}

/// Comes before the space that owns `memory` runs with the turn.
pub fn mark_dirty(memory: &EnclaveMemory, windows: &[Window]) {
    for window in windows.iter().filter(|it| it.is_large() && it.is_writable()) {
        let mut rmap = RMAP.lock();
        let own = rmap.entries(&window.inode).filter(|it| it.is_in(memory));
        own.filter(|it| it.window.pages == window.pages).for_each(|it| it.is_dirty = true);
    }
}

/// Tells the large windows on an object that `offsets` have changed. The change may have come from
/// the one with this memory and shift.
pub fn invalidate(inode: &Inode, offsets: Range<u64>, source: Option<(&EnclaveMemory, u64)>) {
    let is_source = |it: &Entry| {
        source.is_some_and(|(memory, shift)| it.is_in(memory) && it.window.shift == shift)
    };
    let behind = |it: &&mut Entry| {
        it.window.is_large() && it.window.addresses_of(&offsets).is_some() && !is_source(it)
    };
    let mut rmap = RMAP.lock();
    let spaces: Vec<_> = rmap.entries(inode).filter(behind).map(|it| it.space).collect();
    spaces.into_iter().for_each(|space| rmap.add_stale(space, key(inode), offsets.clone()));
}

/// A new copy of a space is as far behind as its original.
pub fn inherit_stale(from: &EnclaveMemory, to: &EnclaveMemory) {
    let mut rmap = RMAP.lock();
    for (object, offsets) in rmap.stale.get(&key(from)).cloned().unwrap_or_default() {
        rmap.add_stale(key(to), object, offsets);
    }
}

/// The addresses in `windows`, which are those of the space that owns `memory`, that others have
/// changed.
pub fn take_stale(memory: &EnclaveMemory, windows: &[Window]) -> Vec<Range<u64>> {
    let stale = RMAP.lock().stale.remove(&key(memory)).unwrap_or_default();
    let addresses = stale.iter().flat_map(|(object, offsets)| {
        let on_it = windows.iter().filter(move |it| key(&*it.inode) == *object);
        on_it.filter_map(|window| window.addresses_of(offsets))
    });
    addresses.collect()
}

/// Invalidates a host file whose size or time has changed while the sandbox wrote nothing to it.
pub fn revalidate(object: &Object) {
    let (inode, version) = (object.inode(), object.version());
    let Ok(file) = object.name().and_then(|name| ocall::metadata(name, b"")) else { return };
    let now = (file.size, file.modified);
    let replace = |mapped: &mut Mapped| mapped.stamp.replace((now, version));
    let last = RMAP.lock().objects.get_mut(&key(&*inode)).and_then(replace);
    if last.is_some_and(|(then, old)| then != now && old == version) {
        invalidate(&inode, WHOLE, None);
    }
}

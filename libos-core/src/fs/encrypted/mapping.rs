//! `mmap` of a store's files, and writeback.
//!
//! All mappings of a file share one [`PageCache`]. A `write` goes to both that and the store. What
//! a guest stores through a mapping leaves no trace, and is found by comparing the two: when the
//! file is synced, when a writable mapping goes, and at the periodic commit.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use super::State;
use super::node::Node;
use crate::abi::fs::Whence;
use crate::abi::{Errno, Result};
use crate::fs::Pager;
use crate::fs::page_cache::{CHUNK, PageCache};
use crate::pal::{Handle, host_io};
use crate::protected::vault::Store;
use crate::protected::{BLOCK_SIZE, ReadAt};

/// What the mappings of one file share.
pub struct Mapped {
    page_cache: PageCache,
    /// By the number of the mapping.
    views: BTreeMap<u64, View>,
    /// Outside this range, the page cache holds nothing that the store does not.
    written: Range<u64>,
    /// A mapping has gone whose stores could not all be written back.
    is_behind: bool,
}

/// What one mapping has shown of its file.
#[derive(Default)]
struct View {
    range: Range<u64>,
    is_writable: bool,
}

/// The least range that covers both.
fn hull(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    match (a.is_empty(), b.is_empty()) {
        (true, _) => b.clone(),
        (_, true) => a.clone(),
        _ => a.start.min(b.start)..a.end.max(b.end),
    }
}

impl Mapped {
    pub fn memory(&self) -> &Handle {
        &self.page_cache.memory
    }

    /// Brings `bytes`, which the store has at `offset`, up to date.
    pub fn overlay(&self, offset: u64, bytes: &mut [u8]) -> Result {
        let mut parts = self.parts(offset, bytes.len()).filter(|_| !self.written.is_empty());
        parts.try_for_each(|(at, part)| self.memory().read_exact_at(&mut bytes[part], at))
    }

    /// Follows a write to the store, which has left the file `size` long.
    pub fn update(&self, offset: u64, bytes: &[u8], size: u64) -> Result {
        let mut parts = self.parts(offset, bytes.len());
        parts.try_for_each(|(at, part)| self.memory().write_all_at(&bytes[part], at))?;
        let may_have_grown = offset + bytes.len() as u64 == size;
        if may_have_grown { host_io().set_length(self.memory(), size) } else { Ok(()) }
    }

    /// The parts of a transfer that the page cache has: where each is in the file, and in the
    /// transfer.
    fn parts(&self, offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let inside = move |at: u64| (at - offset) as usize;
        let parts = self.page_cache.filled(offset..offset + length as u64).into_iter();
        parts.map(move |part| (part.start, inside(part.start)..inside(part.end)))
    }
}

impl State {
    /// Whether a guest may change a file with no call.
    pub(super) fn has_writable_mappings(&self) -> bool {
        !self.writable.is_empty()
    }

    /// The files that may have been changed through mappings.
    pub(super) fn writable_files(&self) -> Vec<u64> {
        self.writable.iter().copied().collect()
    }

    /// Stores what has been written through mappings of a file.
    pub(super) fn write_back(&mut self, inode: u64) -> Result {
        self.write_back_range(inode, 0..u64::MAX)?;
        if let Some(mapped) = self.mapped.get_mut(&inode).filter(|mapped| mapped.is_behind) {
            mapped.is_behind = false;
            self.review(inode);
        }
        Ok(())
    }

    /// Writes back at most `limit` bytes, from the first at or after `offset` that may have
    /// changed. Returns where to go on, if anywhere. A failure comes again at the next sync.
    pub(super) fn write_back_some(&mut self, inode: u64, offset: u64, limit: u64) -> Option<u64> {
        let mapped = self.mapped.get(&inode)?;
        // A file with no name would not outlast a crash.
        let file = self.store.metadata(inode).ok().filter(|file| file.links > 0)?;
        let end = mapped.written.end.min(file.size);
        let rest = offset.max(mapped.written.start).min(end)..end;
        let start = first_data(mapped.memory(), &mut self.store, inode, rest).ok()?;
        let _ = self.write_back_range(inode, start..start + limit);
        Some(start + limit).filter(|&next| next < end)
    }

    fn write_back_range(&mut self, inode: u64, range: Range<u64>) -> Result {
        let Some(mapped) = self.mapped.get(&inode).filter(|it| !it.written.is_empty()) else {
            return Ok(());
        };
        let end = range.end.min(mapped.written.end).min(self.store.metadata(inode)?.size);
        let parts =
            mapped.page_cache.filled(range.start.max(mapped.written.start)..end).into_iter();
        let copied = parts.map(|part| copy_changes(mapped.memory(), &mut self.store, inode, part));
        copied.fold(Ok(()), Result::and)
    }

    /// Forgets what no mapping of a file needs any longer.
    fn review(&mut self, inode: u64) {
        let Some(mapped) = self.mapped.get_mut(&inode).filter(|mapped| !mapped.is_behind) else {
            return;
        };
        if mapped.views.is_empty() {
            self.discard_page_cache(inode);
        } else if !mapped.written.is_empty() && !mapped.views.values().any(|it| it.is_writable) {
            mapped.written = 0..0;
            self.writable.remove(&inode);
        }
    }

    pub(super) fn discard_page_cache(&mut self, inode: u64) {
        self.mapped.remove(&inode);
        self.writable.remove(&inode);
    }

    fn change_view(&mut self, inode: u64, number: u64, change: impl FnOnce(&mut View)) {
        let Some(mapped) = self.mapped.get_mut(&inode) else { return };
        let view = mapped.views.entry(number).or_default();
        change(view);
        if view.is_writable {
            mapped.written = hull(&mapped.written, &view.range);
            self.writable.insert(inode);
        }
    }
}

/// Where in `range` either `memory` or a file first has data. A huge file that is mostly holes must
/// not take huge time.
fn first_data(memory: &Handle, store: &mut Store, inode: u64, range: Range<u64>) -> Result<u64> {
    let in_memory = match host_io().seek(memory, range.start as i64, Whence::Data) {
        Err(Errno::NXIO) => range.end,
        found => found?.clamp(range.start, range.end),
    };
    store.skip(inode, range.start..in_memory, false)
}

/// Makes `range` of a file the same as that of `memory`. On a full host it still writes the blocks
/// that have their storage.
fn copy_changes(memory: &Handle, store: &mut Store, inode: u64, mut range: Range<u64>) -> Result {
    let length = (range.end - range.start).min(CHUNK as u64) as usize;
    let (mut new, mut old) = (vec![0; length], vec![0; length]);
    let mut outcome = Ok(());
    while !range.is_empty() {
        let start = first_data(memory, store, inode, range.clone())?;
        let count = length.min((range.end - start) as usize);
        memory.read_exact_at(&mut new[..count], start)?;
        store.read(inode, start, &mut old[..count])?;
        let blocks = new[..count].chunks(BLOCK_SIZE).zip(old[..count].chunks(BLOCK_SIZE));
        for (offset, (new, old)) in (start..).step_by(BLOCK_SIZE).zip(blocks) {
            if new != old {
                match store.write_all(inode, offset, new) {
                    Err(Errno::NOSPC) => outcome = Err(Errno::NOSPC),
                    written => written?,
                }
            }
        }
        range.start = start + count as u64;
    }
    outcome
}

/// Makes `range` of `memory`, which is zeros, the same as that of a file.
fn copy_data(store: &mut Store, inode: u64, memory: &Handle, mut range: Range<u64>) -> Result {
    let mut buffer = vec![0; (range.end - range.start).min(CHUNK as u64) as usize];
    while let Some(data) = store.next_data(inode, range.clone(), CHUNK)? {
        let count =
            store.read(inode, data.start, &mut buffer[..(data.end - data.start) as usize])?;
        memory.write_all_at(&buffer[..count], data.start)?;
        range.start = data.end;
    }
    Ok(())
}

/// One `mmap` of a file.
pub struct Mapping {
    node: Arc<Node>,
    /// Tells it from the file's other mappings.
    number: u64,
}

impl Mapping {
    /// Also returns the memory to map.
    pub fn new(node: &Arc<Node>) -> Result<(Arc<Handle>, Self)> {
        let (memory, number) = node.with(|State { store, mapped, .. }| {
            let mapped = match mapped.entry(node.number) {
                Entry::Occupied(mapped) => mapped.into_mut(),
                Entry::Vacant(place) => {
                    let page_cache = PageCache::new(store.metadata(node.number)?.size)?;
                    let views = BTreeMap::new();
                    place.insert(Mapped { page_cache, views, written: 0..0, is_behind: false })
                }
            };
            let number = mapped.views.last_key_value().map_or(0, |(last, _)| last + 1);
            mapped.views.insert(number, View::default());
            Ok((mapped.page_cache.memory.clone(), number))
        })?;
        Ok((memory, Self { node: node.clone(), number }))
    }
}

impl Pager for Mapping {
    fn fill(&self, range: Range<u64>) -> Result {
        let inode = self.node.number;
        self.node.with(|state| {
            let State { store, mapped, .. } = state;
            let page_cache = &mut mapped.get_mut(&inode).ok_or(Errno::IO)?.page_cache;
            page_cache.fill(range.clone(), |memory, gap| copy_data(store, inode, memory, gap))?;
            state.change_view(inode, self.number, |view| view.range = hull(&view.range, &range));
            Ok(())
        })
    }

    fn expect_writes(&self) {
        let inode = self.node.number;
        self.node.with(|state| state.change_view(inode, self.number, |it| it.is_writable = true));
    }

    fn sync(&self) -> Result {
        self.node.with(|state| state.sync(self.node.number))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let inode = self.node.number;
        self.node.with(|state| {
            let view = state.mapped.get_mut(&inode).and_then(|it| it.views.remove(&self.number));
            let written = view.filter(|view| view.is_writable).map(|view| view.range);
            // After a failure the page cache stays, and the next sync tries again.
            if written.is_some_and(|range| state.write_back_range(inode, range).is_err()) {
                state.mapped.entry(inode).and_modify(|mapped| mapped.is_behind = true);
            }
            state.review(inode);
        });
    }
}

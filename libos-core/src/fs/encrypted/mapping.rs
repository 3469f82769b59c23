//! Mapped files of a store.
//!
//! All mappings of a file share one [`Mirror`]. A `write` goes to both that and the store. What a
//! guest stores through a mapping leaves no trace, and is found by comparing the two: when the file
//! is synced, and when its last mapping goes.

use alloc::collections::btree_map::Entry;
use alloc::sync::Arc;
use alloc::vec;
use core::ops::Range;

use super::State;
use super::node::Node;
use crate::abi::fs::Whence;
use crate::abi::{Errno, Result};
use crate::fs::Pager;
use crate::fs::mirror::{CHUNK, Mirror};
use crate::pal::{Handle, pal};
use crate::protected::vault::Store;
use crate::protected::{BLOCK_SIZE, ReadAt};

/// What the mappings of one file share.
pub struct Mapped {
    mirror: Mirror,
    mappings: usize,
    /// Whether the mirror may hold what the store does not.
    written: bool,
}

impl Mapped {
    pub fn memory(&self) -> &Handle {
        &self.mirror.memory
    }

    /// Brings `bytes`, which the store has at `offset`, up to date.
    pub fn overlay(&self, offset: u64, bytes: &mut [u8]) -> Result {
        let mut parts = self.parts(offset, bytes.len()).filter(|_| self.written);
        parts.try_for_each(|(at, part)| self.memory().read_exact_at(&mut bytes[part], at))
    }

    /// Follows a write to the store, which has left the file `size` long.
    pub fn update(&self, offset: u64, bytes: &[u8], size: u64) -> Result {
        let mut parts = self.parts(offset, bytes.len());
        parts.try_for_each(|(at, part)| self.memory().write_all_at(&bytes[part], at))?;
        let may_have_grown = offset + bytes.len() as u64 == size;
        if may_have_grown { pal().set_length(self.memory(), size) } else { Ok(()) }
    }

    /// The parts of a transfer that the mirror has: where each is in the file, and in the transfer.
    fn parts(&self, offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let inside = move |at: u64| (at - offset) as usize;
        let parts = self.mirror.filled(offset..offset + length as u64).into_iter();
        parts.map(move |part| (part.start, inside(part.start)..inside(part.end)))
    }
}

impl State {
    /// Stores what has been written through mappings of a file.
    pub(super) fn absorb(&mut self, inode: u64) -> Result {
        let Some(mapped) = self.mapped.get(&inode).filter(|mapped| mapped.written) else {
            return Ok(());
        };
        for part in mapped.mirror.filled(0..self.store.metadata(inode)?.size) {
            copy_changes(mapped.memory(), &mut self.store, inode, part)?;
        }
        if mapped.mappings == 0 {
            self.mapped.remove(&inode);
        }
        Ok(())
    }
}

/// Makes `range` of a file the same as that of `memory`.
fn copy_changes(memory: &Handle, store: &mut Store, inode: u64, mut range: Range<u64>) -> Result {
    let length = (range.end - range.start).min(CHUNK as u64) as usize;
    let (mut new, mut old) = (vec![0; length], vec![0; length]);
    while !range.is_empty() {
        // A huge file that is mostly holes must not take huge time.
        let in_memory = match pal().seek(memory, range.start as i64, Whence::Data) {
            Err(Errno::NXIO) => range.end,
            found => found?.clamp(range.start, range.end),
        };
        let start = store.skip(inode, range.start..in_memory, false)?;
        let count = length.min((range.end - start) as usize);
        memory.read_exact_at(&mut new[..count], start)?;
        store.read(inode, start, &mut old[..count])?;
        let blocks = new[..count].chunks(BLOCK_SIZE).zip(old[..count].chunks(BLOCK_SIZE));
        for (offset, (new, old)) in (start..).step_by(BLOCK_SIZE).zip(blocks) {
            if new != old {
                store.write_all(inode, offset, new)?;
            }
        }
        range.start = start + count as u64;
    }
    Ok(())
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
pub struct Mapping(Arc<Node>);

impl Mapping {
    /// Comes with the memory to map.
    pub fn new(node: &Arc<Node>) -> Result<(Arc<Handle>, Self)> {
        let memory = node.with(|State { store, mapped, .. }| {
            let mapped = match mapped.entry(node.number) {
                Entry::Occupied(mapped) => mapped.into_mut(),
                Entry::Vacant(place) => {
                    let mirror = Mirror::new(store.metadata(node.number)?.size)?;
                    place.insert(Mapped { mirror, mappings: 0, written: false })
                }
            };
            mapped.mappings += 1;
            Ok(mapped.mirror.memory.clone())
        })?;
        Ok((memory, Self(node.clone())))
    }
}

impl Pager for Mapping {
    fn fill(&self, range: Range<u64>) -> Result {
        let inode = self.0.number;
        self.0.with(|State { store, mapped, .. }| {
            let mirror = &mut mapped.get_mut(&inode).ok_or(Errno::IO)?.mirror;
            mirror.fill(range, |memory, gap| copy_data(store, inode, memory, gap))
        })
    }

    fn expect_writes(&self) {
        self.0
            .with(|state| _ = state.mapped.entry(self.0.number).and_modify(|it| it.written = true));
    }

    fn sync(&self) -> Result {
        self.0.with(|state| state.sync(self.0.number))
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let inode = self.0.number;
        self.0.with(|state| {
            let Some(mapped) = state.mapped.get_mut(&inode) else { return };
            mapped.mappings -= 1;
            // After a failure the mirror stays, and the next sync tries again.
            if mapped.mappings == 0 && state.absorb(inode).is_ok() {
                state.mapped.remove(&inode);
            }
        });
    }
}

//! A run of bytes, stored as a tree of blocks that may have holes.
//!
//! Level 0 holds the bytes, and each level above it pointers to the one below. The pages that are in
//! memory form the top of that tree, and those above a changed page count as changed too. Whatever
//! lies past a stream's end is zero.

use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::blocks::{Blocks, Pointer};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, verify};

/// The pointers in a block.
const FAN: usize = BLOCK_SIZE / size_of::<Pointer>();
pub const MAX_SIZE: u64 = i64::MAX as u64;
/// Enough for that size.
const MAX_HEIGHT: u8 = 9;

/// How many blocks of bytes one block at `level` covers.
fn span(level: u8) -> u64 {
    (FAN as u64).pow(level.into())
}

/// Which pointer leads towards the block of bytes `index`, in the page at `level` that covers it.
fn slot(index: u64, level: u8) -> usize {
    (index / span(level - 1)) as usize % FAN
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StreamRecord {
    root: Pointer,
    size: U64,
    stored: U64,
    height: u8,
    reserved: [u8; 7],
}

pub struct Stream {
    /// A short page one level above the root, with the one pointer to it.
    top: Page,
    /// The level of the root.
    height: u8,
    size: u64,
    /// How many blocks of bytes are not holes.
    stored: u64,
}

struct Page {
    bytes: Vec<u8>,
    dirty: bool,
    children: BTreeMap<usize, Page>,
}

impl Stream {
    pub fn new(record: &StreamRecord) -> Result<Self> {
        let (height, size) = (record.height, record.size.get());
        verify(height <= MAX_HEIGHT && size <= MAX_SIZE && size.div_ceil(BLOCK) <= span(height))?;
        let top = Page::new(record.root.as_bytes().into());
        Ok(Self { top, height, size, stored: record.stored.get() })
    }

    /// What is stored of a stream that has just been flushed.
    pub fn record(&self) -> StreamRecord {
        let (root, size, stored) = (self.top.pointers()[0], self.size.into(), self.stored.into());
        StreamRecord { root, size, stored, height: self.height, reserved: [0; _] }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored.min(self.size.div_ceil(BLOCK)) * BLOCK
    }

    /// Reads up to the end of the stream, and returns the count. After a failure `into` holds rubbish.
    pub fn read(&mut self, blocks: &mut Blocks, offset: u64, into: &mut [u8]) -> Result<usize> {
        let count = self.size.saturating_sub(offset).min(into.len() as u64) as usize;
        let mut done = 0;
        while done < count {
            let Step { index, slot, within, length } =
                Step::new(offset + done as u64, count - done);
            let (page, part) = (self.parent(blocks, index, false)?, &mut into[done..][..length]);
            if length < BLOCK_SIZE {
                part.copy_from_slice(&page.child(blocks, slot)?.bytes[within..][..length]);
            } else {
                page.read_through(blocks, slot, part)?;
            }
            done += length;
        }
        Ok(count)
    }

    /// All of a stream that has no right to be longer than `limit`.
    pub fn read_all(&mut self, blocks: &mut Blocks, limit: usize) -> Result<Vec<u8>> {
        verify(self.size <= limit as u64)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.size as usize).map_err(|_| Errno::NOMEM)?;
        bytes.resize(self.size as usize, 0);
        self.read(blocks, 0, &mut bytes).map(|_| bytes)
    }

    /// Writes to memory alone.
    pub fn write(&mut self, blocks: &mut Blocks, mut offset: u64, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            let length = bytes.len().min(BLOCK_SIZE - 1);
            let count = self.write_some(blocks, offset, &bytes[..length])?;
            (offset, bytes) = (offset + count as u64, &bytes[count..]);
        }
        Ok(())
    }

    /// Writes the start of `bytes`, and returns the count. Whole blocks go straight to the host.
    pub fn write_some(&mut self, blocks: &mut Blocks, offset: u64, bytes: &[u8]) -> Result<usize> {
        let Step { index, slot, within, length } = Step::new(offset, bytes.len());
        let end = offset.checked_add(length as u64).filter(|&end| end <= MAX_SIZE);
        let end = end.ok_or(Errno::FBIG)?;
        self.reach(end);
        let page = self.parent(blocks, index, true)?;
        let slots = slot..slot + length.div_ceil(BLOCK_SIZE);
        let holes = slots.clone().filter(|&slot| !page.has(slot)).count();
        if length < BLOCK_SIZE {
            let child = page.child(blocks, slot)?;
            child.bytes[within..][..length].copy_from_slice(&bytes[..length]);
            child.dirty = true;
        } else {
            for (slot, pointer) in slots.zip(blocks.put([&bytes[..length]])?) {
                page.children.remove(&slot);
                page.point(blocks, slot, pointer);
            }
        }
        (self.size, self.stored) = (self.size.max(end), self.stored.saturating_add(holes as u64));
        Ok(length)
    }

    /// Makes `bytes` the whole stream. It needs nothing of the host.
    pub fn replace(&mut self, blocks: &mut Blocks, bytes: &[u8]) -> Result {
        self.resize(blocks, 0)?;
        self.write(blocks, 0, bytes)
    }

    /// Even a damaged stream can be emptied.
    pub fn resize(&mut self, blocks: &mut Blocks, size: u64) -> Result {
        if size > MAX_SIZE {
            return Err(Errno::FBIG);
        }
        self.clear(blocks, size..u64::MAX)?;
        if size == 0 {
            (self.top, self.height, self.stored) = (Page::new(vec![0; size_of::<Pointer>()]), 0, 0);
        }
        self.reach(size);
        self.size = size;
        Ok(())
    }

    /// Makes `range` zeros, and holes of its whole blocks.
    pub fn clear(&mut self, blocks: &mut Blocks, range: Range<u64>) -> Result {
        if range.start >= range.end.min(self.size) {
            return Ok(());
        }
        let first = range.start.div_ceil(BLOCK);
        self.zero(blocks, range.start..range.end.min(first * BLOCK).min(self.size))?;
        let mut whole = first..span(self.height);
        if range.end < self.size {
            whole.end = range.end / BLOCK;
            self.zero(blocks, (whole.end.max(first) * BLOCK)..range.end)?;
        }
        self.top.discard(blocks, self.height + 1, whole, &mut self.stored)
    }

    /// Whether the byte at `offset`, which is inside the stream, is stored rather than in a hole; and
    /// an offset up to which the same is true.
    pub fn probe(&mut self, blocks: &mut Blocks, offset: u64) -> Result<(bool, u64)> {
        let (index, mut page, mut level) = (offset / BLOCK, &mut self.top, self.height + 1);
        while level > 1 && page.has(slot(index, level)) {
            page = page.child(blocks, slot(index, level))?;
            level -= 1;
        }
        let end = (index / span(level - 1) + 1) * span(level - 1);
        Ok((page.has(slot(index, level)), end.saturating_mul(BLOCK)))
    }

    /// Writes out every change. After a failure it can be tried again.
    pub fn flush(&mut self, blocks: &mut Blocks) -> Result {
        self.top.flush(blocks, self.height + 1)
    }

    /// Forgets the pages that have not changed.
    pub fn shed(&mut self) {
        self.top.shed();
    }

    /// Where the blocks are, of a stream that has just been read whole.
    pub fn addresses(&self) -> Vec<u64> {
        let (mut addresses, mut pages) = (Vec::new(), vec![(&self.top, self.height + 1)]);
        while let Some((page, level)) = pages.pop() {
            let stored = page.pointers().iter().filter(|pointer| !pointer.is_null());
            addresses.extend(stored.map(|pointer| pointer.address.get()));
            pages.extend(page.children.values().filter(|_| level > 1).map(|it| (it, level - 1)));
        }
        addresses
    }

    /// `range` is inside one block.
    fn zero(&mut self, blocks: &mut Blocks, range: Range<u64>) -> Result {
        if range.is_empty() || !self.probe(blocks, range.start)?.0 {
            return Ok(());
        }
        self.write(blocks, range.start, &vec![0; (range.end - range.start) as usize])
    }

    /// Makes the tree high enough for `size` bytes.
    fn reach(&mut self, size: u64) {
        while span(self.height) < size.div_ceil(BLOCK) {
            if self.top.has(0) {
                let mut root =
                    mem::replace(&mut self.top, Page::new(vec![0; size_of::<Pointer>()]));
                root.bytes.resize(BLOCK_SIZE, 0);
                root.dirty = true;
                self.top.children.insert(0, root);
            }
            self.top.children.retain(|_, root| root.dirty);
            self.height += 1;
        }
    }

    /// The page at level 1 that covers the block of bytes `index`.
    fn parent(&mut self, blocks: &mut Blocks, index: u64, changing: bool) -> Result<&mut Page> {
        (2..=self.height + 1).rev().try_fold(&mut self.top, |page, level| {
            let child = page.child(blocks, slot(index, level))?;
            child.dirty |= changing;
            Ok(child)
        })
    }
}

/// The start of a transfer: part of one block, or whole blocks that have one parent.
struct Step {
    index: u64,
    slot: usize,
    within: usize,
    length: usize,
}

impl Step {
    fn new(offset: u64, wanted: usize) -> Self {
        let (index, within) = (offset / BLOCK, (offset % BLOCK) as usize);
        let length = match (within, wanted / BLOCK_SIZE) {
            (0, whole @ 1..) => whole.min(FAN - slot(index, 1)) * BLOCK_SIZE,
            _ => wanted.min(BLOCK_SIZE - within),
        };
        Self { index, slot: slot(index, 1), within, length }
    }
}

impl Page {
    fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, dirty: false, children: BTreeMap::new() }
    }

    fn pointers(&self) -> &[Pointer] {
        <[Pointer]>::ref_from_bytes(&self.bytes).expect("a page is whole pointers")
    }

    /// Whether `slot` leads to anything but a hole.
    fn has(&self, slot: usize) -> bool {
        !self.pointers()[slot].is_null() || self.children.get(&slot).is_some_and(|it| it.dirty)
    }

    /// Sets a pointer, and gives up the block that it led to.
    fn point(&mut self, blocks: &mut Blocks, slot: usize, pointer: Pointer) {
        blocks.release(&self.pointers()[slot]);
        self.bytes[slot * size_of::<Pointer>()..][..size_of::<Pointer>()]
            .copy_from_slice(pointer.as_bytes());
    }

    fn child(&mut self, blocks: &mut Blocks, slot: usize) -> Result<&mut Self> {
        let pointer = self.pointers()[slot];
        match self.children.entry(slot) {
            Entry::Occupied(child) => Ok(child.into_mut()),
            Entry::Vacant(place) => {
                let mut bytes = vec![0; BLOCK_SIZE];
                blocks.get(&[pointer], &mut bytes)?;
                blocks.cached += 1;
                Ok(place.insert(Self::new(bytes)))
            }
        }
    }

    /// Reads whole children from `first` on, and keeps none in memory that was not.
    fn read_through(&self, blocks: &Blocks, first: usize, into: &mut [u8]) -> Result {
        let slots = first..first + into.len() / BLOCK_SIZE;
        let mut pointers = self.pointers()[slots.clone()].to_vec();
        self.children.range(slots.clone()).for_each(|(slot, _)| pointers[slot - first].zero());
        blocks.get(&pointers, into)?;
        for (slot, child) in self.children.range(slots) {
            into[(slot - first) * BLOCK_SIZE..][..BLOCK_SIZE].copy_from_slice(&child.bytes);
        }
        Ok(())
    }

    /// Makes holes of the blocks of bytes in `range`, which counts from this page's first.
    fn discard(
        &mut self,
        blocks: &mut Blocks,
        level: u8,
        range: Range<u64>,
        stored: &mut u64,
    ) -> Result {
        let span = span(level - 1);
        let slots =
            if range.is_empty() { 0..0 } else { range.start / span..range.end.div_ceil(span) };
        for (slot, start) in slots.map(|slot| (slot as usize, slot * span)) {
            let part = range.start.saturating_sub(start)..span.min(range.end - start);
            if !self.has(slot) {
                continue;
            }
            self.dirty = true;
            if part != (0..span) {
                self.child(blocks, slot)?.discard(blocks, level - 1, part, stored)?;
                continue;
            }
            // Going only where a block was still in use keeps the work within the store's size.
            let pointer = self.pointers()[slot];
            let was_used = pointer.is_null() || blocks.release(&pointer);
            if level == 1 {
                *stored = stored.saturating_sub(1);
            } else if was_used && let Ok(child) = self.child(blocks, slot) {
                // The blocks under one that cannot be read are lost, and stay marked as used.
                child.discard(blocks, level - 1, part, stored)?;
            }
            self.children.remove(&slot);
            self.point(blocks, slot, Pointer::new_zeroed());
        }
        Ok(())
    }

    /// Stores the changed pages under this one, and points to them.
    fn flush(&mut self, blocks: &mut Blocks, level: u8) -> Result {
        let mut slots = Vec::new();
        let mut emptied = Vec::new();
        for (&slot, child) in self.children.iter_mut().filter(|(_, child)| child.dirty) {
            if level > 1 {
                child.flush(blocks, level - 1)?;
            }
            let is_empty = level > 1 && child.pointers().iter().all(Pointer::is_null);
            if is_empty { emptied.push(slot) } else { slots.push(slot) }
        }
        let pointers = blocks.put(slots.iter().map(|slot| &self.children[slot].bytes[..]))?;
        let holes = emptied.into_iter().map(|slot| (slot, Pointer::new_zeroed()));
        for (slot, pointer) in slots.into_iter().zip(pointers).chain(holes) {
            self.point(blocks, slot, pointer);
        }
        self.children.values_mut().for_each(|child| child.dirty = false);
        Ok(())
    }

    fn shed(&mut self) {
        self.children.retain(|_, child| child.dirty);
        self.children.values_mut().for_each(Self::shed);
    }
}

//! A run of bytes, stored as a tree of blocks that may have holes.
//!
//! Level 0 holds the bytes, and each level above it pointers to the one below. The pages that are
//! in memory form the top of that tree, and those above a changed page count as changed too.
//! Whatever lies past a stream's end is zero.
//!
//! A change touches only memory, and cannot fail once the pages that it needs have been loaded.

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
pub const FAN: usize = BLOCK_SIZE / size_of::<Pointer>();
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
    /// How many blocks of bytes are not holes. Some may be unwritten, and those may lie past the
    /// end.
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
        self.stored.min(MAX_SIZE / BLOCK) * BLOCK
    }

    /// Whether the tree is high enough for `size` bytes.
    pub fn can_hold(&self, size: u64) -> bool {
        self.height_for(size) == self.height
    }

    /// The most blocks that the stream can take if it has `size` bytes.
    pub fn blocks_if_full(&self, size: u64) -> u64 {
        (0..=self.height_for(size)).map(|level| size.div_ceil(BLOCK).div_ceil(span(level))).sum()
    }

    /// The level and the number of each page that a write to `range` changes. It is at most a block
    /// long.
    pub fn pages(&self, range: Range<u64>) -> impl Iterator<Item = (u8, u64)> + use<> {
        let ends = [range.start / BLOCK, (range.end - 1) / BLOCK];
        (0..=self.height_for(range.end))
            .flat_map(move |level| ends.map(|at| (level, at / span(level))))
    }

    /// Reads up to the end of the stream, and returns the count. After a failure `into` holds
    /// rubbish.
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

    /// Loads all that a [`write`](Self::write) to `range` needs. Returns whether it would fill a
    /// hole.
    pub fn load(&mut self, blocks: &mut Blocks, range: Range<u64>) -> Result<bool> {
        let mut has_hole = false;
        for index in range.start / BLOCK..range.end.div_ceil(BLOCK) {
            match self.run(blocks, index, 1)? {
                (true, _) => {
                    _ = self.parent(blocks, index, false)?.child(blocks, slot(index, 1))?
                }
                (false, _) => has_hole = true,
            }
        }
        Ok(has_hole)
    }

    /// Whether the block `index` is other than a hole, and how many in a row under the same parent
    /// are alike, up to `limit`. It loads all that it takes to [attach](Self::attach) those.
    pub fn run(&mut self, blocks: &mut Blocks, index: u64, limit: usize) -> Result<(bool, usize)> {
        let slots = (slot(index, 1)..FAN).take(limit);
        if index >= span(self.height) {
            return Ok((false, slots.len()));
        }
        let page = self.parent(blocks, index, false)?;
        let has = |slot| slot < page.pointers().len() && page.has(slot);
        let first = has(slot(index, 1));
        Ok((first, slots.take_while(|&slot| has(slot) == first).count()))
    }

    pub fn write(&mut self, blocks: &mut Blocks, mut offset: u64, mut bytes: &[u8]) -> Result {
        self.reach(blocks, end_of(offset, bytes.len() as u64)?);
        while !bytes.is_empty() {
            let Step { index, slot, within, length } =
                Step::new(offset, bytes.len().min(BLOCK_SIZE));
            let page = self.parent(blocks, index, true)?;
            let was_hole = !page.has(slot);
            let child = page.child(blocks, slot)?;
            child.bytes[within..][..length].copy_from_slice(&bytes[..length]);
            child.mark_dirty(blocks);
            (offset, bytes) = (offset + length as u64, &bytes[length..]);
            (self.size, self.stored) =
                (self.size.max(offset), self.stored.saturating_add(was_hole.into()));
        }
        Ok(())
    }

    /// Puts whole blocks at `offset`, all under one parent. Unwritten ones do not lengthen the
    /// stream.
    pub fn attach(&mut self, blocks: &mut Blocks, offset: u64, pointers: &[Pointer]) -> Result {
        let (index, first) = (offset / BLOCK, slot(offset / BLOCK, 1));
        verify(offset.is_multiple_of(BLOCK) && (1..=FAN - first).contains(&pointers.len()))?;
        // The last block that a file can have is a byte short.
        let end = end_of(offset, pointers.len() as u64 * BLOCK - 1)? + 1;
        self.reach(blocks, end);
        let (page, mut holes) = (self.parent(blocks, index, true)?, 0);
        for (slot, pointer) in (first..).zip(pointers) {
            holes += u64::from(!page.has(slot));
            page.children.remove(&slot);
            page.point(blocks, slot, *pointer);
        }
        self.stored = self.stored.saturating_add(holes);
        if pointers[0].is_written() {
            self.size = self.size.max(end.min(MAX_SIZE));
        }
        Ok(())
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
        self.clear(blocks, self.cut_by(size))?;
        if size == 0 {
            (self.top, self.height, self.stored) = (Page::new(vec![0; size_of::<Pointer>()]), 0, 0);
        }
        self.reach(blocks, size);
        self.size = size;
        Ok(())
    }

    /// What a change of size clears. A stream that grows keeps the blocks that are set aside for
    /// it.
    pub fn cut_by(&self, size: u64) -> Range<u64> {
        if size <= self.size { size..u64::MAX } else { 0..0 }
    }

    /// Loads all that it takes to [clear](Self::clear) `range`: the pages that its ends cut
    /// through.
    pub fn load_ends(&mut self, blocks: &mut Blocks, range: Range<u64>) -> Result {
        let (parts, whole) = self.split(range);
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            self.load(blocks, part)?;
        }
        let cuts = [whole.start, whole.end].into_iter();
        let blocks_held = span(self.height);
        for index in cuts.filter(|&index| !whole.is_empty() && index < blocks_held) {
            let (mut page, mut level) = (&mut self.top, self.height + 1);
            while !index.is_multiple_of(span(level - 1)) {
                page = page.child(blocks, slot(index, level))?;
                level -= 1;
            }
        }
        Ok(())
    }

    /// Makes `range` zeros, and holes of its whole blocks.
    pub fn clear(&mut self, blocks: &mut Blocks, range: Range<u64>) -> Result {
        let (parts, whole) = self.split(range);
        parts.into_iter().try_for_each(|part| self.zero(blocks, part))?;
        self.top.discard(blocks, self.height + 1, whole, &mut self.stored)
    }

    /// The bytes of `range` that are in the stream and share a block with others, and its whole
    /// blocks.
    fn split(&self, Range { start, mut end }: Range<u64>) -> ([Range<u64>; 2], Range<u64>) {
        if end >= self.size {
            end = end.max(self.size.next_multiple_of(BLOCK));
        }
        let first = start.div_ceil(BLOCK);
        let last = if end > MAX_SIZE { u64::MAX } else { first.max(end / BLOCK) };
        let bytes_end = end.min(self.size);
        let [head_end, tail] = [first, last].map(|index| index.saturating_mul(BLOCK));
        ([start..head_end.min(bytes_end), tail..bytes_end], first..last.min(span(self.height)))
    }

    /// Whether the byte at `offset`, which is inside the stream, has been written or lies in a
    /// hole; and an offset up to which the same is true.
    pub fn probe(&mut self, blocks: &mut Blocks, offset: u64) -> Result<(bool, u64)> {
        let (index, mut page, mut level) = (offset / BLOCK, &mut self.top, self.height + 1);
        while level > 1 && page.has(slot(index, level)) {
            page = page.child(blocks, slot(index, level))?;
            level -= 1;
        }
        let end = (index / span(level - 1) + 1) * span(level - 1);
        Ok((page.has_data(slot(index, level)), end.saturating_mul(BLOCK)))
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

    fn height_for(&self, size: u64) -> u8 {
        let is_enough = |&height: &u8| span(height) >= size.div_ceil(BLOCK);
        (self.height..MAX_HEIGHT).find(is_enough).unwrap_or(MAX_HEIGHT)
    }

    /// Makes the tree high enough for `size` bytes.
    fn reach(&mut self, blocks: &mut Blocks, size: u64) {
        while !self.can_hold(size) {
            if self.top.has(0) {
                let mut root =
                    mem::replace(&mut self.top, Page::new(vec![0; size_of::<Pointer>()]));
                root.bytes.resize(BLOCK_SIZE, 0);
                root.dirty = true;
                blocks.changed_pages += 1;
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
            if changing {
                child.mark_dirty(blocks);
            }
            Ok(child)
        })
    }
}

/// Where `length` bytes at `offset` end, if a stream can be so long.
pub fn end_of(offset: u64, length: u64) -> Result<u64> {
    offset.checked_add(length).filter(|&end| end <= MAX_SIZE).ok_or(Errno::FBIG)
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
        !self.pointers()[slot].is_null() || self.has_data(slot)
    }

    /// As [`has`](Self::has), but an unwritten block counts as a hole.
    fn has_data(&self, slot: usize) -> bool {
        self.pointers()[slot].is_written() || self.children.get(&slot).is_some_and(|it| it.dirty)
    }

    fn mark_dirty(&mut self, blocks: &mut Blocks) {
        blocks.changed_pages += u64::from(!mem::replace(&mut self.dirty, true));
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
            if part != (0..span) {
                let child = self.child(blocks, slot)?;
                child.mark_dirty(blocks);
                child.discard(blocks, level - 1, part, stored)?;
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

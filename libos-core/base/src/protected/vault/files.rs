//! The contents of regular files and of links.

use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::IntoBytes;

use super::blocks::Pointer;
use super::inode::Inode;
use super::operation::Operation;
use super::reservation::{Cost, MAX_RUN};
use super::stream::{FAN, MAX_SIZE, end_of};
use super::{CACHE_LIMIT, Store};
use crate::abi::fs::PATH_MAX;
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, verify};

impl Store {
    /// Reads up to the end of the file, and returns the count. After a failure `into` holds
    /// rubbish.
    pub fn read(&mut self, number: u64, offset: u64, into: &mut [u8]) -> Result<usize> {
        self.trim();
        let (inode, blocks) = self.inode(number)?;
        inode.contents.read(blocks, offset, into)
    }

    pub fn read_link(&mut self, number: u64) -> Result<Vec<u8>> {
        self.trim();
        let (inode, blocks) = self.inode(number)?;
        let target = inode.contents.read_all(blocks, PATH_MAX - 1)?;
        verify(!target.is_empty() && !target.contains(&0)).map(|()| target)
    }

    /// Writes at least one of `bytes`, unless there is none, and returns the count.
    pub fn write(&mut self, number: u64, offset: u64, bytes: &[u8]) -> Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.trim();
        let room = MAX_SIZE.checked_sub(offset).filter(|&room| room > 0).ok_or(Errno::FBIG)?;
        let bytes = &bytes[..bytes.len().min(room as usize)];
        let ahead = (offset.next_multiple_of(BLOCK) - offset) as usize;
        let whole = bytes.len().saturating_sub(ahead) / BLOCK_SIZE;
        if ahead > 0 || whole == 0 {
            let part = if whole == 0 { bytes } else { &bytes[..ahead] };
            return self.write_part(number, offset, part).map(|()| part.len());
        }

        // Whole blocks go straight to the host, and the journal gets only their pointers.
        let (inode, blocks) = self.inode(number)?;
        let (is_stored, count) = inode.contents.run(blocks, offset / BLOCK, whole.min(MAX_RUN))?;
        self.make_room(Cost::new(!is_stored).plus(count))?;
        let pointers = self.blocks.put([&bytes[..count * BLOCK_SIZE]])?;
        self.attach(number, offset, &pointers).map(|()| count * BLOCK_SIZE)
    }

    /// Writes bytes that cover no whole block. Until the next commit, the journal holds them.
    pub(super) fn write_part(&mut self, number: u64, offset: u64, bytes: &[u8]) -> Result {
        let (inode, blocks) = self.inode(number)?;
        let fills_hole =
            inode.contents.load(blocks, offset..end_of(offset, bytes.len() as u64)?)?;
        self.make_room(Cost::new(fills_hole))?;
        self.log(Operation::Write(number, offset, bytes))?;
        let (contents, blocks) = self.modify(number)?;
        contents.write(blocks, offset, bytes)
    }

    /// Gives a file blocks that have just been taken.
    pub(super) fn attach(&mut self, number: u64, offset: u64, pointers: &[Pointer]) -> Result {
        self.log(Operation::Attach(number, offset, pointers.as_bytes()))
            .inspect_err(|_| self.blocks.release_all(pointers))?;
        // A replay reads them, even if a later record replaces them.
        pointers.iter().for_each(|pointer| self.blocks.space.pin(pointer.address.get()));
        let (contents, blocks) = self.modify(number)?;
        contents.attach(blocks, offset, pointers)
    }

    /// Sets storage aside for the start of `range`, so that writes there cannot run out of it. The
    /// file's size stays. Returns how far it has got.
    pub fn allocate(&mut self, number: u64, range: Range<u64>) -> Result<u64> {
        self.trim();
        let first = range.start / BLOCK;
        let wanted = end_of(range.end, 0)?.div_ceil(BLOCK).saturating_sub(first).min(FAN as u64);
        let (inode, blocks) = self.inode(number)?;
        let (is_stored, count) = inode.contents.run(blocks, first, wanted as usize)?;
        if !is_stored && count > 0 {
            self.make_room(Cost::GROWING.plus(count))?;
            let pointers = self.blocks.take(count)?;
            self.attach(number, first * BLOCK, &pointers)?;
        }
        Ok(range.end.min((first + count as u64) * BLOCK))
    }

    pub fn write_all(&mut self, number: u64, mut offset: u64, mut bytes: &[u8]) -> Result {
        while !bytes.is_empty() {
            let count = self.write(number, offset, bytes)?;
            (offset, bytes) = (offset + count as u64, &bytes[count..]);
        }
        Ok(())
    }

    pub fn resize(&mut self, number: u64, size: u64) -> Result {
        self.trim();
        let (Inode { contents, .. }, blocks) = self.inode(number)?;
        contents.load_ends(blocks, contents.cut_by(end_of(size, 0)?))?;
        let cost = Cost::new(!contents.can_hold(size));
        self.make_room(cost)?;
        self.log(Operation::Resize(number, size))?;
        let (contents, blocks) = self.modify(number)?;
        contents.resize(blocks, size)
    }

    /// Makes `range` read as zeros, without changing the file's size.
    pub fn punch(&mut self, number: u64, range: Range<u64>) -> Result {
        self.trim();
        let (inode, blocks) = self.inode(number)?;
        inode.contents.load_ends(blocks, range.clone())?;
        self.make_room(Cost::IN_PLACE)?;
        self.log(Operation::Punch(number, range.start, range.end))?;
        let (contents, blocks) = self.modify(number)?;
        contents.clear(blocks, range)
    }

    /// The first run of the file in `range` that is not a hole, cut to `limit` bytes.
    pub fn next_data(
        &mut self,
        number: u64,
        range: Range<u64>,
        limit: usize,
    ) -> Result<Option<Range<u64>>> {
        let start = self.skip(number, range.clone(), false)?;
        let end = self.skip(number, start..range.end.min(start + limit as u64), true)?;
        Ok((start < end).then_some(start..end))
    }

    /// Passes over the `data`, or else the hole, at the start of `range`, but not past its end or
    /// the file's.
    pub fn skip(&mut self, number: u64, range: Range<u64>, data: bool) -> Result<u64> {
        let end = range.end.min(self.inode(number)?.0.contents.size());
        let mut at = range.start;
        // A tree in which no block appears twice has fewer pointers than this.
        for _ in 0..(self.blocks.length() + 2 * CACHE_LIMIT as u64).saturating_mul(64) {
            if at >= end {
                return Ok(end);
            }
            self.trim();
            let (inode, blocks) = self.inode(number)?;
            match inode.contents.probe(blocks, at)? {
                (is_data, next) if is_data == data => at = next,
                _ => return Ok(at),
            }
        }
        Err(Errno::IO)
    }
}

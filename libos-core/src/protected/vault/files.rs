//! The contents of regular files and of links.

use alloc::vec::Vec;
use core::ops::Range;

use super::stream::MAX_SIZE;
use super::{CACHE_LIMIT, Store};
use crate::abi::fs::PATH_MAX;
use crate::abi::{Errno, Result};
use crate::protected::verify;

impl Store {
    /// Reads up to the end of the file, and returns the count. After a failure `into` holds rubbish.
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
        self.make_room()?;
        let room = MAX_SIZE.checked_sub(offset).filter(|&room| room > 0).ok_or(Errno::FBIG)?;
        let (contents, blocks) = self.modify(number)?;
        contents.write_some(blocks, offset, &bytes[..bytes.len().min(room as usize)])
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
        let (contents, blocks) = self.modify(number)?;
        contents.resize(blocks, size)
    }

    /// Makes `range` read as zeros, without changing the file's size.
    pub fn punch(&mut self, number: u64, range: Range<u64>) -> Result {
        self.trim();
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

    /// Passes over the `data`, or else the hole, at the start of `range`, but not past its end or the file's.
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

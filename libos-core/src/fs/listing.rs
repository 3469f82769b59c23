//! The entries that an open directory has given, or is about to.
//!
//! A position is an index into them, so it still means the same after a checkpoint. The entries of
//! a host directory are fetched as the guest asks for them. Any other directory is listed at once.

use alloc::sync::Arc;
use alloc::vec::Vec;

use zerocopy::FromBytes;

use crate::abi::dirent::{self, Header, Layout};
use crate::abi::fs::{DirEntry, Whence};
use crate::abi::{Errno, Result};
use crate::pal::{Handle, host_io};

/// Room for the longest record, and for some short ones.
const LEAST_STEP: usize = 1024;

#[derive(Default)]
pub struct Listing {
    /// `struct linux_dirent64`s, in which `d_off` is the next index.
    records: Vec<u8>,
    /// Where each record ends.
    ends: Vec<usize>,
    /// The host directory, until it has given its last entry.
    rest: Option<Arc<Handle>>,
}

impl Listing {
    pub fn of(entries: &[DirEntry]) -> Self {
        let mut listing = Self::default();
        for (entry, next) in entries.iter().zip(1..) {
            Layout::KindFirst.append(entry, next, &mut listing.records);
            listing.ends.push(listing.records.len());
        }
        listing
    }

    /// `directory` is open for reading, and nothing else moves its position.
    pub fn of_host(directory: Arc<Handle>, was_read: bool) -> Result<Self> {
        if was_read {
            host_io().seek(&directory, 0, Whence::Start)?;
        }
        Ok(Self { rest: Some(directory), ..Self::default() })
    }

    /// As many whole records as fit in `room`, from `position` on, and the position after them.
    /// `EINVAL` if there is one, and it does not fit.
    pub fn read(&mut self, position: usize, room: usize) -> Result<(&[u8], usize)> {
        while position >= self.ends.len() && self.fetch(room)? {}
        let Some(ends @ [_, ..]) = self.ends.get(position..) else { return Ok((&[], position)) };
        let start = position.checked_sub(1).map_or(0, |before| self.ends[before]);
        match ends.partition_point(|end| end - start <= room) {
            0 => Err(Errno::INVAL),
            count => Ok((&self.records[start..ends[count - 1]], position + count)),
        }
    }

    /// All the entries, those that the host has yet to give included.
    pub fn entries(&mut self) -> Result<impl Iterator<Item = DirEntry>> {
        // One that has been removed has no more.
        while self
            .fetch(usize::MAX)
            .or_else(|it| if it == Errno::NOENT { Ok(false) } else { Err(it) })?
        {}
        Ok(dirent::records(&self.records).map(|record| record.entry()))
    }

    /// Adds about `room` bytes of the host's entries. Returns whether there were any.
    fn fetch(&mut self, room: usize) -> Result<bool> {
        let Some(directory) = &self.rest else { return Ok(false) };
        let (before, mut end) = (self.ends.len(), self.records.len());
        host_io().read_entries(directory, room.max(LEAST_STEP), &mut self.records)?;
        while let Ok((header, _)) = Header::mut_from_prefix(&mut self.records[end..]) {
            end += usize::from(header.length);
            self.ends.push(end);
            header.next = self.ends.len() as u64;
        }
        if self.ends.len() == before {
            self.rest = None;
        }
        Ok(self.rest.is_some())
    }
}

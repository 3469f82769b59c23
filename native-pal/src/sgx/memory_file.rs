//! The enclave's counterpart of a `memfd`: a file in its heap. It backs tmpfs, shared memory, and
//! mappings of trusted and encrypted files.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::collections::btree_map::Entry;
use alloc::vec::Vec;
use core::ops::Range;

use libos_base::abi::fs::{FileId, FileKind, Metadata, Whence};
use libos_base::abi::memory::PAGE_SIZE;
use libos_base::abi::{Errno, Result};
use libos_core::sync::Mutex;
use linux_raw_sys::general as linux;

use super::heap;

#[derive(Default)]
pub struct MemoryFile(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    size: u64,
    /// By offset. One that is absent reads as zeros, as does all past `size`.
    pages: BTreeMap<u64, Box<[u8]>>,
}

/// Each page that `range` touches, with the part of it that is in `range`.
fn pieces(range: Range<u64>) -> impl Iterator<Item = (u64, Range<usize>)> {
    let first = range.start - range.start % PAGE_SIZE;
    let starts =
        (first..if range.is_empty() { first } else { range.end }).step_by(PAGE_SIZE as usize);
    starts.map(move |page| {
        let part = range.start.max(page) - page..range.end.min(page + PAGE_SIZE) - page;
        (page, part.start as usize..part.end as usize)
    })
}

impl Contents {
    fn page(&mut self, offset: u64) -> Result<&mut [u8]> {
        Ok(match self.pages.entry(offset) {
            Entry::Occupied(page) => page.into_mut(),
            Entry::Vacant(_) if heap::is_low() => return Err(Errno::NOSPC),
            Entry::Vacant(place) => place.insert(alloc::vec![0; PAGE_SIZE as usize].into()),
        })
    }

    fn clear(&mut self, range: Range<u64>) {
        let first = range.start - range.start % PAGE_SIZE;
        let is_gone = |&page: &u64, bytes: &mut Box<[u8]>| {
            let part = range.start.max(page) - page..range.end.min(page + PAGE_SIZE) - page;
            bytes[part.start as usize..part.end as usize].fill(0);
            part == (0..PAGE_SIZE)
        };
        self.pages.extract_if(first..range.end, is_gone).for_each(drop);
    }
}

impl MemoryFile {
    pub fn of_length(size: u64) -> Self {
        Self(Mutex::new(Contents { size, ..Contents::default() }))
    }

    /// At most `length` bytes.
    pub fn read(&self, offset: u64, length: usize) -> Vec<u8> {
        let contents = self.0.lock();
        let end = contents.size.min(offset.saturating_add(length as u64));
        let mut bytes = Vec::with_capacity(end.saturating_sub(offset) as usize);
        for (page, part) in pieces(offset..end) {
            match contents.pages.get(&page) {
                Some(page) => bytes.extend_from_slice(&page[part]),
                None => bytes.resize(bytes.len() + part.len(), 0),
            }
        }
        bytes
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<usize> {
        let end = offset.checked_add(bytes.len() as u64).filter(|&end| end <= i64::MAX as u64);
        let (mut contents, mut done) = (self.0.lock(), 0);
        for (page, part) in pieces(offset..end.ok_or(Errno::FBIG)?) {
            let length = part.len();
            match contents.page(page) {
                Ok(page) => page[part].copy_from_slice(&bytes[done..done + length]),
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
            }
            done += length;
            contents.size = contents.size.max(offset + done as u64);
        }
        Ok(done)
    }

    pub fn set_length(&self, length: u64) {
        let mut contents = self.0.lock();
        contents.clear(length..1 << 63);
        contents.size = length;
    }

    /// `fallocate(2)`
    pub fn allocate(&self, mode: u32, range: Range<u64>) -> Result {
        let mut contents = self.0.lock();
        if mode & linux::FALLOC_FL_PUNCH_HOLE != 0 {
            contents.clear(range);
            return Ok(());
        }
        pieces(range.clone()).try_for_each(|(page, _)| contents.page(page).map(drop))?;
        if mode & linux::FALLOC_FL_KEEP_SIZE == 0 {
            contents.size = contents.size.max(range.end);
        }
        Ok(())
    }

    /// It has no position, so this only finds data and holes.
    pub fn seek(&self, offset: u64, whence: Whence) -> Result<u64> {
        let contents = self.0.lock();
        let first = offset - offset % PAGE_SIZE;
        let mut present = contents.pages.range(first..).map(|(&page, _)| page);
        match whence {
            Whence::Data | Whence::Hole if offset >= contents.size => Err(Errno::NXIO),
            Whence::Data => {
                let next = present.next().filter(|&page| page < contents.size);
                Ok(next.ok_or(Errno::NXIO)?.max(offset))
            }
            Whence::Hole => {
                let expected = (first..).step_by(PAGE_SIZE as usize);
                let run = present.zip(expected).take_while(|(page, expected)| page == expected);
                Ok((first + run.count() as u64 * PAGE_SIZE).clamp(offset, contents.size))
            }
            _ => Err(Errno::INVAL),
        }
    }

    pub fn metadata(&self) -> Metadata {
        let contents = self.0.lock();
        let blocks = contents.pages.len() as u64 * (PAGE_SIZE / 512);
        let plain = Metadata::new(FileId::default(), FileKind::Regular, 0o600);
        Metadata { size: contents.size, blocks, ..plain }
    }
}

//! The bytes of a regular tmpfs file.
//!
//! A small file lives on the kernel's heap, and costs no host call. One that is mapped, or grows
//! large, moves to a host memory object, which can be shared and can have holes. If the sandbox
//! runs out of handles, it is [stashed](Stash) until it is next changed or mapped.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use super::Store;
use super::regular::Regular;
use super::stash::Stash;
use crate::abi::fs::Whence;
use crate::abi::memory::{PAGE_SIZE, page_down};
use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::pal::{Handle, Position, host_io};
use crate::sync::Mutex;

/// The most that a file keeps on the heap.
const HEAP_LIMIT: u64 = 256 << 10;
/// The most data that is stashed for one file.
const STASH_LIMIT: u64 = 64 << 20;
/// `MAX_LFS_FILESIZE`
const MAX_SIZE: u64 = i64::MAX as u64;

pub struct Contents {
    place: Storage,
    store: Arc<Store>,
    owner: Weak<Mutex<Regular>>,
    /// What the store counts for this file, in whole pages.
    charge: u64,
}

enum Storage {
    Heap(Vec<u8>),
    Host { object: Arc<Handle>, size: u64 },
    Stashed(Stash),
}

impl Contents {
    pub fn new(store: Arc<Store>, owner: Weak<Mutex<Regular>>) -> Self {
        Self { place: Storage::Heap(Vec::new()), store, owner, charge: 0 }
    }

    pub fn size(&self) -> u64 {
        match &self.place {
            Storage::Heap(bytes) => bytes.len() as u64,
            Storage::Host { size, .. } => *size,
            Storage::Stashed(stash) => stash.size,
        }
    }

    /// Brings the store's count up to date, and returns the bytes that the file occupies.
    pub fn measure(&mut self) -> Result<u64> {
        self.set_charge(match &self.place {
            Storage::Heap(bytes) => whole_pages(bytes.len() as u64),
            Storage::Host { object, .. } => {
                host_io().metadata(object, b"")?.blocks.saturating_mul(512)
            }
            Storage::Stashed(_) => self.charge,
        });
        Ok(self.charge)
    }

    pub fn read(&self, offset: u64, into: &mut Sink<'_>) -> Result<usize> {
        match &self.place {
            _ if offset >= self.size() => Ok(0),
            Storage::Heap(bytes) => into.write(&bytes[offset as usize..]),
            Storage::Host { object, .. } => {
                into.lend(|room| host_io().read(object, room, Some(offset)))
            }
            Storage::Stashed(stash) => stash.read(offset, into),
        }
    }

    pub fn write(&mut self, offset: u64, from: &mut Source<'_>) -> Result<usize> {
        if offset >= MAX_SIZE {
            return Err(Errno::FBIG);
        }
        from.truncate((MAX_SIZE - offset) as usize);
        let end = offset + from.remaining() as u64;
        self.prepare(offset, end)?;
        let count = match &mut self.place {
            Storage::Heap(bytes) => write_to_heap(bytes, offset as usize, from)?,
            Storage::Host { object, size } => {
                let count =
                    from.lend(|bytes| host_io().write(object, bytes, Position::At(offset)))?;
                *size = (offset + count as u64).max(*size);
                count
            }
            Storage::Stashed(_) => unreachable!("`prepare` has given it an object"),
        };
        self.set_charge(self.charge_with(offset, offset + count as u64));
        Ok(count)
    }

    pub fn resize(&mut self, length: u64) -> Result {
        match &mut self.place {
            Storage::Heap(bytes) if length <= HEAP_LIMIT => {
                grow(bytes, length as usize)?;
                bytes.truncate(length as usize);
                bytes.shrink_to_fit();
            }
            _ => {
                let object = self.object()?;
                host_io().set_length(&object, length)?;
                self.place = Storage::Host { object, size: length };
            }
        }
        self.measure().map(drop)
    }

    /// Reserves storage from `start` to `end`, without changing the size.
    pub fn reserve(&mut self, start: u64, end: u64) -> Result {
        self.store.room_for_bytes(self.charge_with(start, end) - self.charge)?;
        self.allocate_on_host(linux::FALLOC_FL_KEEP_SIZE, start, end)
    }

    pub fn punch_hole(&mut self, start: u64, end: u64) -> Result {
        self.allocate_on_host(linux::FALLOC_FL_KEEP_SIZE | linux::FALLOC_FL_PUNCH_HOLE, start, end)
    }

    fn allocate_on_host(&mut self, mode: u32, start: u64, end: u64) -> Result {
        host_io().allocate(&*self.object()?, mode, start, end - start)?;
        self.measure().map(drop)
    }

    /// `SEEK_DATA` and `SEEK_HOLE`
    pub fn find(&self, offset: i64, whence: Whence) -> Result<u64> {
        match &self.place {
            _ if offset as u64 >= self.size() => Err(Errno::NXIO),
            Storage::Heap(_) if whence == Whence::Data => Ok(offset as u64),
            Storage::Heap(_) => Ok(self.size()),
            Storage::Host { object, .. } => host_io().seek(object, offset, whence),
            Storage::Stashed(stash) => stash.find(offset as u64, whence),
        }
    }

    /// The host object that holds the file, to which it moves if it has none.
    pub fn object(&mut self) -> Result<Arc<Handle>> {
        if let Storage::Host { object, .. } = &self.place {
            return Ok(object.clone());
        }
        let object = Arc::new(host_io().create_memory()?);
        match &self.place {
            Storage::Heap(bytes) => object.write_all_at(bytes, 0)?,
            Storage::Stashed(stash) => stash.copy_to(&object)?,
            Storage::Host { .. } => {}
        }
        self.place = Storage::Host { object: object.clone(), size: self.size() };
        self.store.note_on_host(self.owner.clone());
        Ok(object)
    }

    /// Closes the host object, unless it is mapped or holds too much.
    pub fn stash(&mut self) -> Result {
        let occupied = self.measure()?;
        let Storage::Host { object, size } = &self.place else { return Ok(()) };
        if Arc::strong_count(object) > 1 || occupied > STASH_LIMIT {
            return Err(Errno::BUSY);
        }
        self.place = Storage::Stashed(Stash::of(object, *size)?);
        Ok(())
    }

    /// Makes ready for a write from `start` to `end`.
    fn prepare(&mut self, start: u64, end: u64) -> Result {
        // A write that would leave a page untouched makes a hole, which the heap cannot have.
        let fits_heap = end <= HEAP_LIMIT && page_down(start) <= whole_pages(self.size());
        if !fits_heap || matches!(self.place, Storage::Stashed(_)) {
            self.object()?;
        }
        let room =
            |file: &Self| file.store.room_for_bytes(file.charge_with(start, end) - file.charge);
        room(self).or_else(|_| self.measure().and_then(|_| room(self)))
    }

    /// The most that the file can occupy once `start` to `end` is filled. Asking the host which of
    /// those pages it has already would double the cost of a write.
    fn charge_with(&self, start: u64, end: u64) -> u64 {
        let touched = whole_pages(end) - page_down(start);
        let full = whole_pages(self.size().max(end));
        self.charge.saturating_add(touched).min(full).max(self.charge)
    }

    fn set_charge(&mut self, charge: u64) {
        self.store.recount(self.charge, charge);
        self.charge = charge;
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.set_charge(0);
    }
}

/// Rounds up a size of at most [`MAX_SIZE`].
fn whole_pages(size: u64) -> u64 {
    size.next_multiple_of(PAGE_SIZE)
}

/// Pads `bytes` with zeros, if it is shorter than `length`.
fn grow(bytes: &mut Vec<u8>, length: usize) -> Result {
    bytes.try_reserve(length.saturating_sub(bytes.len())).map_err(|_| Errno::NOSPC)?;
    bytes.resize(length.max(bytes.len()), 0);
    Ok(())
}

fn write_to_heap(bytes: &mut Vec<u8>, offset: usize, from: &mut Source<'_>) -> Result<usize> {
    let (old_size, end) = (bytes.len(), offset + from.remaining());
    grow(bytes, end)?;
    let outcome = from.read(&mut bytes[offset..end]);
    // After a fault the file grows only by what was written.
    bytes.truncate(outcome.map_or(old_size, |count| old_size.max(offset + count)));
    outcome
}

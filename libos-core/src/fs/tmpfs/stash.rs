//! A file's data on the kernel's heap, with its holes left out, in place of its host object.

use alloc::vec::Vec;

use crate::abi::fs::Whence;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::guest::Sink;
use crate::pal::{Handle, host_io};
use crate::protected::ReadAt;

static ZEROS: [u8; PAGE_SIZE as usize] = [0; _];

pub struct Stash {
    pub size: u64,
    /// Each run of data, with its offset, in order.
    extents: Vec<(u64, Vec<u8>)>,
}

impl Stash {
    pub fn of(object: &Handle, size: u64) -> Result<Self> {
        let (mut extents, mut end) = (Vec::new(), 0);
        while end < size {
            let start = match host_io().seek(object, end as i64, Whence::Data) {
                Err(Errno::NXIO) => break,
                start => start?,
            };
            end = host_io().seek(object, start as i64, Whence::Hole)?;
            let (mut bytes, length) = (Vec::new(), (end - start) as usize);
            bytes.try_reserve_exact(length).or(Err(Errno::NOMEM))?;
            bytes.resize(length, 0);
            object.read_exact_at(&mut bytes, start)?;
            extents.push((start, bytes));
        }
        Ok(Self { size, extents })
    }

    pub fn copy_to(&self, object: &Handle) -> Result {
        host_io().set_length(object, self.size)?;
        self.extents.iter().try_for_each(|(start, bytes)| object.write_all_at(bytes, *start))
    }

    pub fn read(&self, offset: u64, into: &mut Sink<'_>) -> Result<usize> {
        let mut at = offset;
        while at < self.size && into.remaining() > 0 {
            let bytes = match self.extent_from(at) {
                Some((start, bytes)) if start <= at => &bytes[(at - start) as usize..],
                next => &ZEROS[..(next.map_or(self.size, |it| it.0) - at).min(PAGE_SIZE) as usize],
            };
            match into.write(bytes) {
                Ok(count) => at += count as u64,
                Err(error) if at == offset => return Err(error),
                Err(_) => break,
            }
        }
        Ok((at - offset) as usize)
    }

    /// `SEEK_DATA` and `SEEK_HOLE`, from inside the file.
    pub fn find(&self, offset: u64, whence: Whence) -> Result<u64> {
        match (self.extent_from(offset), whence) {
            (Some((start, _)), Whence::Data) => Ok(start.max(offset)),
            (None, Whence::Data) => Err(Errno::NXIO),
            (Some((start, bytes)), _) if start <= offset => Ok(start + bytes.len() as u64),
            _ => Ok(offset),
        }
    }

    /// The first run of data that ends after `offset`.
    fn extent_from(&self, offset: u64) -> Option<(u64, &[u8])> {
        let ends_before = |(start, bytes): &(u64, Vec<u8>)| start + bytes.len() as u64 <= offset;
        let (start, bytes) = self.extents.get(self.extents.partition_point(ends_before))?;
        Some((*start, bytes))
    }
}

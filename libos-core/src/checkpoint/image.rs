//! The body of a checkpoint image: bulk data, then the [`Snapshot`] in postcard form, then the
//! length of that in eight bytes. So it is written in one pass, to a stream, with little of it ever
//! in memory.

use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use super::{MALFORMED, Snapshot, require};
use crate::abi::{Errno, Result};
use crate::guest::{Ptr, Sink};
use crate::pal::{Handle, Input, Position, host_io};
use crate::protected::ReadAt;

/// How much is copied at a time.
pub const CHUNK: usize = 1 << 20;
const MAX_SNAPSHOT: u64 = 1 << 30;
const TRAILER: u64 = size_of::<u64>() as u64;

/// Bytes of a file or of memory.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StoredRange {
    /// Their offset in the file, or their address.
    pub place: u64,
    pub length: u64,
    /// Their offset in the body.
    stored_at: u64,
}

pub struct Writer<'a> {
    output: &'a Handle,
    buffer: Vec<u8>,
    length: u64,
}

impl<'a> Writer<'a> {
    pub fn new(output: &'a Handle) -> Self {
        Self { output, buffer: Vec::new(), length: 0 }
    }

    /// Stores `bytes`, which belong at `place`, and adds them to `list`.
    pub fn store(&mut self, place: u64, bytes: &[u8], list: &mut Vec<StoredRange>) -> Result {
        let (length, stored_at) = (bytes.len() as u64, self.length);
        match list.last_mut() {
            Some(last)
                if (last.place + last.length, last.stored_at + last.length)
                    == (place, stored_at) =>
            {
                last.length += length;
            }
            _ => list.push(StoredRange { place, length, stored_at }),
        }
        self.length += length;
        self.buffer.extend_from_slice(bytes);
        if self.buffer.len() >= CHUNK { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self, snapshot: &Snapshot) -> Result {
        self.flush()?;
        let records = (snapshot, &snapshot.fingerprints);
        self.buffer = postcard::to_allocvec(&records).map_err(|_| Errno::NOMEM)?;
        let length = self.buffer.len() as u64;
        if length > MAX_SNAPSHOT {
            return Err(Errno::FBIG);
        }
        self.buffer.extend(length.to_le_bytes());
        self.flush()
    }

    fn flush(&mut self) -> Result {
        let mut rest = &self.buffer[..];
        while !rest.is_empty() {
            match host_io().write(self.output, Input::Kernel(rest), Position::Current) {
                Err(Errno::INTR) => {}
                count => rest = &rest[count?..],
            }
        }
        self.buffer.clear();
        Ok(())
    }
}

pub struct Reader {
    file: Handle,
    body: Range<u64>,
}

impl Reader {
    pub fn new(file: Handle, body: Range<u64>) -> Self {
        Self { file, body }
    }

    pub fn snapshot(&self) -> Result<Snapshot> {
        let end = (self.body.end - self.body.start).checked_sub(TRAILER).ok_or(MALFORMED)?;
        let mut length = [0; _];
        self.file.read_exact_at(&mut length, self.body.start + end)?;
        let length = u64::from_le_bytes(length);
        require(length <= end.min(MAX_SNAPSHOT))?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).map_err(|_| Errno::NOMEM)?;
        bytes.resize(length as usize, 0);
        self.file.read_exact_at(&mut bytes, self.body.start + end - length)?;
        let (mut snapshot, rest): (Snapshot, _) =
            postcard::take_from_bytes(&bytes).map_err(|_| MALFORMED)?;
        if !rest.is_empty() {
            snapshot.fingerprints = postcard::from_bytes(rest).map_err(|_| MALFORMED)?;
        }
        Ok(snapshot)
    }

    /// Where the file has `stored_range`.
    fn find(&self, StoredRange { place, length, stored_at }: StoredRange) -> Result<u64> {
        let end = stored_at.checked_add(length).zip(place.checked_add(length));
        require(end.is_some_and(|(end, _)| end <= self.body.end - self.body.start))?;
        Ok(self.body.start + stored_at)
    }

    /// Hands `take` the bytes of `stored_range` in pieces, each with its place.
    pub fn read(
        &self,
        stored_range: StoredRange,
        mut take: impl FnMut(u64, &[u8]) -> Result,
    ) -> Result {
        let start = self.find(stored_range)?;
        let mut buffer = alloc::vec![0; CHUNK.min(stored_range.length as usize)];
        for done in (0..stored_range.length).step_by(CHUNK) {
            let piece = &mut buffer[..CHUNK.min((stored_range.length - done) as usize)];
            self.file.read_exact_at(piece, start + done)?;
            take(stored_range.place + done, piece)?;
        }
        Ok(())
    }

    /// Reads `stored_range` to its place in the calling thread's address space.
    pub fn load(&self, stored_range: StoredRange) -> Result {
        let (start, mut done) = (self.find(stored_range)?, 0);
        while done < stored_range.length {
            let mut rest = Sink::guest(
                Ptr::new(stored_range.place + done),
                (stored_range.length - done) as usize,
            );
            let count = rest.lend(|room| host_io().read(&self.file, room, Some(start + done)))?;
            require(count > 0)?;
            done += count as u64;
        }
        Ok(())
    }
}

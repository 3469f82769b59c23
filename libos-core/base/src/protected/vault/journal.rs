//! The journal: a sealed record of each operation since the last commit.
//!
//! It is a run of bytes in a list of blocks, each of which ends with the address of the next. A
//! record's key comes from the secret in the head, the tag of the record before, and a random salt.
//! So a record opens only in its own place after its own commit, and the first that does not open
//! is the end. The links need no protection, since a false one leads to no record.

use alloc::vec;
use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::blocks::{Blocks, Tag, seal, unseal};
use crate::abi::Result;
use crate::protected::{BLOCK, BLOCK_SIZE, sha256};

/// Records are padded to a multiple of this, which hides the lengths of names and of small writes.
const GRAIN: usize = 128;

/// No record is longer. The longest holds all of a file's extended attributes.
const MAX_RECORD: usize = 1 << 20;

/// The bytes of a block that come before its link.
const ROOM: usize = BLOCK_SIZE - size_of::<u64>();

/// Where a commit's journal starts, and its secret.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Anchor {
    address: U64,
    secret: [u8; 32],
}

impl Anchor {
    /// Makes an empty journal, for a commit that is about to get its head.
    pub fn new(blocks: &mut Blocks) -> Result<Self> {
        let mut anchor = Self { address: blocks.take_for_journal()?.into(), secret: [0; _] };
        blocks.host.random(&mut anchor.secret);
        Ok(anchor)
    }

    pub fn is_null(&self) -> bool {
        self.address == 0
    }
}

/// Comes before a record's sealed bytes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    length: U32,
    salt: [u8; 16],
    tag: Tag,
}

/// A place between two records.
#[derive(Clone, Copy)]
pub struct Journal {
    secret: [u8; 32],
    last_tag: Tag,
    address: u64,
    within: usize,
}

impl Journal {
    pub fn at(anchor: &Anchor) -> Self {
        Self { secret: anchor.secret, last_tag: [0; _], address: anchor.address.get(), within: 0 }
    }

    /// Writes a record. After a failure the next takes its place.
    pub fn append(&mut self, blocks: &mut Blocks, record: &[u8]) -> Result {
        let mut bytes = vec![0; (size_of::<Header>() + record.len()).next_multiple_of(GRAIN)];
        let (front, sealed) = bytes.split_at_mut(size_of::<Header>());
        sealed[..record.len()].copy_from_slice(record);
        let mut salt = [0; _];
        blocks.host.random(&mut salt);
        let tag = seal(&self.key(&salt), sealed);
        front
            .copy_from_slice(Header { length: (sealed.len() as u32).into(), salt, tag }.as_bytes());

        let mut next = Self { last_tag: tag, ..*self };
        next.write(blocks, &bytes).map(|()| *self = next)
    }

    /// Blocks that adjoin take one write.
    fn write(&mut self, blocks: &mut Blocks, mut bytes: &[u8]) -> Result {
        let (mut offset, mut run) = (self.address * BLOCK + self.within as u64, Vec::new());
        while let Some(part) = bytes.split_off(..ROOM - self.within) {
            let next = blocks.take_for_journal()?;
            run.extend_from_slice(part);
            run.extend_from_slice(&next.to_le_bytes());
            if next != self.address + 1 {
                blocks.host.write_all_at(&run, offset)?;
                run.clear();
                offset = next * BLOCK;
            }
            (self.address, self.within) = (next, 0);
        }
        run.extend_from_slice(bytes);
        self.within += bytes.len();
        blocks.host.write_all_at(&run, offset)
    }

    fn key(&self, salt: &[u8; 16]) -> [u8; 32] {
        sha256(&[&1u32.to_be_bytes(), &self.secret, b"clathra vault record", &self.last_tag, salt])
    }
}

/// Reads a journal from its start.
pub struct Reader {
    journal: Journal,
    /// The block at the journal's address, or nothing if that has yet to be read.
    block: Vec<u8>,
    /// The blocks that have been read since the last whole record.
    entered: Vec<u64>,
}

impl Reader {
    pub fn new(anchor: &Anchor) -> Self {
        Self { journal: Journal::at(anchor), block: Vec::new(), entered: Vec::new() }
    }

    /// The next record with its padding, whose blocks are then pinned. A host that fails to read is
    /// an error and not the end, lest a passing fault drop what follows.
    pub fn next(&mut self, blocks: &mut Blocks) -> Result<Option<Vec<u8>>> {
        let header = self.read(blocks, size_of::<Header>())?;
        let header = header.and_then(|bytes| Header::read_from_bytes(&bytes).ok());
        let Some(header) = header.filter(|it| it.length.get() as usize <= MAX_RECORD) else {
            return Ok(None);
        };
        let Some(mut record) = self.read(blocks, header.length.get() as usize)? else {
            return Ok(None);
        };
        if unseal(&self.journal.key(&header.salt), &mut record, &header.tag).is_err() {
            return Ok(None);
        }
        self.journal.last_tag = header.tag;
        self.entered.drain(..).for_each(|address| blocks.space.pin(address));
        Ok(Some(record))
    }

    /// Returns `None` if a link leads out of the file.
    fn read(&mut self, blocks: &Blocks, count: usize) -> Result<Option<Vec<u8>>> {
        let (Journal { address, within, .. }, mut bytes) = (&mut self.journal, Vec::new());
        while bytes.len() < count {
            if self.block.is_empty() {
                if !blocks.contains(*address) {
                    return Ok(None);
                }
                self.block.resize(BLOCK_SIZE, 0);
                blocks.host.read_exact_at(&mut self.block, *address * BLOCK)?;
                self.entered.push(*address);
            }
            let end = ROOM.min(*within + count - bytes.len());
            bytes.extend_from_slice(&self.block[*within..end]);
            *within = end;
            if let (ROOM, Some(link)) = (end, self.block.last_chunk()) {
                (*address, *within) = (u64::from_le_bytes(*link), 0);
                self.block.clear();
            }
        }
        Ok(Some(bytes))
    }
}

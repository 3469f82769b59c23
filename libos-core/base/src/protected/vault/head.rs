//! The head, or superblock, of a store. Its two copies are the first two blocks.
//!
//! A commit writes one, makes it durable, and then writes the other. So a torn write leaves a whole
//! copy, and damage to one copy does not bring back an earlier commit.

use alloc::vec::Vec;
use core::mem::offset_of;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::blocks::{Tag, seal, unseal};
use super::journal::Anchor;
use super::stream::StreamRecord;
use super::{Edition, Host, Key, Keyring, WRONG_KEY};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, Digest, UNKNOWN_VERSION, sha256, verify};

const MAGIC: [u8; 8] = *b"CLATHVLT";

/// The versions: of a store that has never had a journal, and of one that may have.
const PLAIN: u32 = 1;
const JOURNALED: u32 = 2;

/// The number of copies, and so the first address of any other block.
pub const COPIES: u64 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    /// Counts commits.
    pub generation: U64,
    pub first_free: U64,
    pub table: StreamRecord,
    pub map: StreamRecord,
    pub orphans: StreamRecord,
    /// Version 1 ends before this, and the rest counts as zero.
    pub journal: Anchor,
    /// The file has at least this many blocks.
    pub length: U64,
}

/// A head as it is stored. The magic, the version and the checksum keep their places in every
/// version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct StoredHead {
    magic: [u8; 8],
    version: U32,
    salt: [u8; 32],
    tag: Tag,
    /// The sealed head, and then its key's edition.
    body: [u8; BLOCK_SIZE - 92],
    /// It has no key, and so tells damage from a wrong key.
    checksum: Digest,
}

/// A store that holds nothing, and that the first key to open it will own.
pub fn blank() -> Vec<u8> {
    StoredHead::blank().as_bytes().repeat(COPIES as usize)
}

impl StoredHead {
    fn blank() -> Self {
        Self { magic: MAGIC, version: PLAIN.into(), ..Self::new_zeroed() }.with_checksum()
    }

    /// The sealed head, and the edition.
    fn parts(body: &mut [u8], version: U32) -> Result<(&mut [u8], &mut Edition)> {
        let (sealed, rest) = body.split_at_mut(match version.get() {
            PLAIN => offset_of!(Head, journal),
            JOURNALED => size_of::<Head>(),
            _ => return Err(UNKNOWN_VERSION),
        });
        Ok((sealed, rest.first_chunk_mut().ok_or(Errno::IO)?))
    }

    fn sum(&self) -> Digest {
        sha256(&[&self.as_bytes()[..BLOCK_SIZE - size_of::<Digest>()]])
    }

    fn with_checksum(self) -> Self {
        Self { checksum: self.sum(), ..self }
    }

    /// The head inside, or `None` if this is blank.
    fn open(mut self, keys: &dyn Keyring) -> Result<Option<Head>> {
        verify(self.magic == MAGIC && self.checksum == self.sum())?;
        if self.as_bytes() == Self::blank().as_bytes() {
            return Ok(None);
        }
        let (sealed, edition) = Self::parts(&mut self.body, self.version)?;
        let key = keys.key(edition)?.for_head(&self.salt);
        unseal(&key, sealed, &self.tag).map_err(|_| WRONG_KEY)?;
        let mut head = Head::new_zeroed();
        head.as_mut_bytes()[..sealed.len()].copy_from_slice(sealed);
        Ok(Some(head))
    }
}

pub struct Heads {
    key: Key,
    edition: Edition,
    generation: u64,
    /// A copy that is known to hold the last commit. It is overwritten second.
    current: u64,
}

impl Heads {
    /// Finds the latest head. A blank store has none.
    pub fn read(host: &dyn Host, keys: &dyn Keyring) -> Result<(Self, Option<Head>)> {
        let mut intact = Vec::new();
        for copy in 0..COPIES {
            let mut stored = StoredHead::new_zeroed();
            let read = host.read_exact_at(stored.as_mut_bytes(), copy * BLOCK);
            match read.and_then(|()| stored.open(keys)) {
                Err(Errno::IO) => {}
                head => intact.push((copy, head?)),
            }
        }
        let generation = |head: &Option<Head>| head.map_or(0, |head| head.generation.get());
        let latest = intact.into_iter().max_by_key(|(_, head)| generation(head));
        let (current, head) = latest.ok_or(Errno::IO)?;
        let edition = keys.edition();
        Ok((
            Self { key: keys.key(&edition)?, edition, generation: generation(&head), current },
            head,
        ))
    }

    /// Numbers a new head and makes it durable. All that it leads to is so already.
    pub fn write(&mut self, host: &mut dyn Host, mut head: Head) -> Result<Head> {
        self.generation = self.generation.checked_add(1).ok_or(Errno::IO)?;
        head.generation = self.generation.into();
        let version = if head.journal.is_null() { PLAIN } else { JOURNALED }.into();
        let mut stored = StoredHead { magic: MAGIC, version, ..StoredHead::new_zeroed() };
        host.random(&mut stored.salt);
        let (sealed, edition) = StoredHead::parts(&mut stored.body, version)?;
        sealed.copy_from_slice(&head.as_bytes()[..sealed.len()]);
        *edition = self.edition;
        stored.tag = seal(&self.key.for_head(&stored.salt), sealed);
        let stored = stored.with_checksum();

        host.write_all_at(stored.as_bytes(), (1 - self.current) * BLOCK)?;
        host.sync()?;
        host.write_all_at(stored.as_bytes(), self.current * BLOCK).map(|()| head)
    }
}

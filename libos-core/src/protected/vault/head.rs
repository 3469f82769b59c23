//! The first two blocks of a store: two copies of the head.
//!
//! A commit writes one, makes it durable, and then writes the other. So a torn write leaves a whole
//! copy, and damage to one copy does not bring back an earlier commit.

use alloc::vec::Vec;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::blocks::{Tag, seal, unseal};
use super::stream::StreamRecord;
use super::{Edition, Host, Key, Keyring, WRONG_KEY};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, Digest, UNKNOWN_VERSION, sha256};

const MAGIC: [u8; 8] = *b"CLATHVLT";
const VERSION: u32 = 1;

/// The number of copies, and so the first address of any other block.
pub const COPIES: u64 = 2;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Head {
    /// Counts commits.
    generation: U64,
    pub first_free: U64,
    pub table: StreamRecord,
    pub map: StreamRecord,
    pub orphans: StreamRecord,
}

/// A head as it is stored. The magic, the version and the checksum keep their places in every version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Envelope {
    magic: [u8; 8],
    version: U32,
    salt: [u8; 32],
    tag: Tag,
    sealed: [u8; size_of::<Head>()],
    edition: Edition,
    padding: [u8; BLOCK_SIZE - 124 - size_of::<Head>()],
    /// It has no key, and so tells damage from a wrong key.
    checksum: Digest,
}

/// A store that holds nothing, and that the first key to open it will own.
pub fn blank() -> Vec<u8> {
    Envelope::blank().as_bytes().repeat(COPIES as usize)
}

impl Envelope {
    fn blank() -> Self {
        Self { magic: MAGIC, version: VERSION.into(), ..Self::new_zeroed() }.with_checksum()
    }

    fn sum(&self) -> Digest {
        sha256(&[&self.as_bytes()[..BLOCK_SIZE - size_of::<Digest>()]])
    }

    fn with_checksum(self) -> Self {
        Self { checksum: self.sum(), ..self }
    }

    /// The head inside, or `None` if this is blank.
    fn open(mut self, keys: &dyn Keyring) -> Result<Option<Head>> {
        match () {
            () if self.magic != MAGIC || self.checksum != self.sum() => Err(Errno::IO),
            () if self.version != VERSION => Err(UNKNOWN_VERSION),
            () if self.as_bytes() == Self::blank().as_bytes() => Ok(None),
            () => {
                let key = keys.key(&self.edition)?.for_head(&self.salt);
                unseal(&key, &mut self.sealed, &self.tag).map_err(|_| WRONG_KEY)?;
                Ok(Some(zerocopy::transmute!(self.sealed)))
            }
        }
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
            let mut envelope = Envelope::new_zeroed();
            let read = host.read_exact_at(envelope.as_mut_bytes(), copy * BLOCK);
            match read.and_then(|()| envelope.open(keys)) {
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

    /// Makes a new head durable. All that it leads to is so already.
    pub fn write(
        &mut self,
        host: &mut dyn Host,
        first_free: u64,
        table: StreamRecord,
        map: StreamRecord,
        orphans: StreamRecord,
    ) -> Result {
        self.generation = self.generation.checked_add(1).ok_or(Errno::IO)?;
        let (generation, first_free) = (self.generation.into(), first_free.into());
        let sealed = zerocopy::transmute!(Head { generation, first_free, table, map, orphans });
        let mut envelope = Envelope { sealed, edition: self.edition, ..Envelope::blank() };
        host.random(&mut envelope.salt);
        envelope.tag = seal(&self.key.for_head(&envelope.salt), &mut envelope.sealed);
        let envelope = envelope.with_checksum();

        host.write_all_at(envelope.as_bytes(), (1 - self.current) * BLOCK)?;
        host.sync()?;
        host.write_all_at(envelope.as_bytes(), self.current * BLOCK)
    }
}

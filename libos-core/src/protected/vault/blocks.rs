//! Sealed blocks on the host.

use alloc::boxed::Box;
use alloc::vec::Vec;

use aes_gcm::aead::consts::U12;
use aes_gcm::aes::Aes256Enc;
use aes_gcm::{AeadInPlace, AesGcm, KeyInit};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Host;
use super::space::Space;
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, verify};

/// AES-256-GCM, without the schedule for decrypting that GCM never uses.
type Cipher = AesGcm<Aes256Enc, U12>;

pub type Tag = [u8; 16];

/// A key seals one message, so its nonce need not vary.
const NONCE: [u8; 12] = [0; _];

/// How many blocks past the end of the file are kept for commits. Without them, nothing could be
/// removed from a store that has filled its host.
const MARGIN: u64 = 256;

/// The file is shortened only by this many blocks or more, lest that be done at each commit.
const SLACK: u64 = 64;

/// Encrypts in place, with a `key` that is used for nothing else.
pub fn seal(key: &[u8; 32], bytes: &mut [u8]) -> Tag {
    let tag = Cipher::new(key.into()).encrypt_in_place_detached(&NONCE.into(), b"", bytes);
    tag.expect("a block is within the cipher's limit").into()
}

pub fn unseal(key: &[u8; 32], bytes: &mut [u8], tag: &Tag) -> Result {
    let cipher = Cipher::new(key.into());
    verify(cipher.decrypt_in_place_detached(&NONCE.into(), b"", bytes, tag.into()).is_ok())
}

/// Where a block is, and all that it takes to read and to trust it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Pointer {
    /// In blocks. 0 stands for a block of zeros that is not stored.
    pub address: U64,
    key: [u8; 32],
    tag: Tag,
    reserved: [u8; 8],
}

impl Pointer {
    pub fn is_null(&self) -> bool {
        self.address == 0
    }

    fn adjoins(&self, next: &Self) -> bool {
        !self.is_null() && self.address.get().checked_add(1) == Some(next.address.get())
    }
}

pub struct Blocks {
    pub host: Box<dyn Host>,
    pub space: Space,
    /// How many things have been brought into memory since it was last cleared.
    pub cached: usize,
    /// Writes may use up the margin.
    pub committing: bool,
    /// Of the host file, and with what has been set aside after it.
    length: u64,
    reserved: u64,
    ciphertext: Vec<u8>,
}

impl Blocks {
    pub fn new(host: Box<dyn Host>) -> Result<Self> {
        let (length, (space, ciphertext)) = (host.length()? / BLOCK, Default::default());
        Ok(Self { host, space, cached: 0, committing: false, length, reserved: 0, ciphertext })
    }

    /// How many blocks the host file has.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Takes the stored `map`, and the addresses of its `own` blocks. A file that has been cut is `EIO`.
    pub fn load_map(&mut self, map: &[u8], own: Vec<u64>) -> Result {
        verify(own.iter().all(|&address| address < self.length))?;
        self.space = Space::new(map, own);
        verify(self.space.end() <= self.length)
    }

    /// Reads one block into `into` for each pointer.
    pub fn get(&self, pointers: &[Pointer], mut into: &mut [u8]) -> Result {
        for run in pointers.chunk_by(Pointer::adjoins) {
            let bytes = into.split_off_mut(..run.len() * BLOCK_SIZE).ok_or(Errno::IO)?;
            if run[0].is_null() {
                bytes.fill(0);
                continue;
            }
            verify(run[0].address.get() < self.length)?;
            self.host.read_exact_at(bytes, run[0].address.get() * BLOCK)?;
            for (pointer, block) in run.iter().zip(bytes.chunks_mut(BLOCK_SIZE)) {
                unseal(&pointer.key, block, &pointer.tag)?;
            }
        }
        Ok(())
    }

    /// Stores whole blocks in unused places, and returns a pointer to each.
    pub fn put<'a>(&mut self, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<Vec<Pointer>> {
        self.ciphertext.clear();
        parts.into_iter().for_each(|part| self.ciphertext.extend_from_slice(part));
        let mut keys = alloc::vec![[0; 32]; self.ciphertext.len() / BLOCK_SIZE];
        // No keys are kept in hand, since a copy of this memory would use them a second time.
        self.host.random(keys.as_mut_bytes());
        let pointers: Vec<_> = (keys.into_iter().zip(self.ciphertext.chunks_mut(BLOCK_SIZE)))
            .map(|(key, block)| Pointer {
                address: self.space.take().into(),
                tag: seal(&key, block),
                key,
                ..Pointer::new_zeroed()
            })
            .collect();
        self.write(&pointers).inspect_err(|_| {
            pointers.iter().for_each(|pointer| _ = self.release(pointer));
        })?;
        Ok(pointers)
    }

    fn write(&mut self, pointers: &[Pointer]) -> Result {
        let mut done = 0;
        for run in pointers.chunk_by(Pointer::adjoins) {
            let (start, count) = (run[0].address.get(), run.len());
            self.keep_margin(start + count as u64)?;
            let bytes = &self.ciphertext[done * BLOCK_SIZE..][..count * BLOCK_SIZE];
            self.host.write_all_at(bytes, start * BLOCK)?;
            self.length = self.length.max(start + count as u64);
            done += count;
        }
        Ok(())
    }

    /// Comes before a write that ends at the address `end`.
    fn keep_margin(&mut self, end: u64) -> Result {
        if self.committing || end <= self.length || end + MARGIN <= self.reserved {
            return Ok(());
        }
        let wanted = end + 2 * MARGIN;
        // A host that cannot set storage aside is used without.
        if self.host.reserve(self.length * BLOCK..wanted * BLOCK) == Err(Errno::NOSPC) {
            return Err(Errno::NOSPC);
        }
        self.reserved = wanted;
        Ok(())
    }

    /// Gives up a block. Returns whether it was in use.
    pub fn release(&mut self, pointer: &Pointer) -> bool {
        self.space.release(pointer.address.get())
    }

    /// Follows a commit, and gives the host back what only the one before it used.
    pub fn settle(&mut self) {
        let (emptied, end) = (self.space.settle(), self.space.end());
        if end + SLACK <= self.length && self.host.shorten(end * BLOCK).is_ok() {
            (self.length, self.reserved) = (end, 0);
        }
        for run in emptied.into_iter().filter(|run| run.end <= self.length) {
            // Storage that the host keeps is merely used again.
            let _ = self.host.discard(run.start * BLOCK..run.end * BLOCK);
        }
    }
}

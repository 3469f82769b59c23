//! Sealed blocks on the host.

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use aes_gcm::aead::consts::U12;
use aes_gcm::aes::Aes256Enc;
use aes_gcm::{AeadInPlace, AesGcm, KeyInit};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::Host;
use super::head::COPIES;
use super::space::{GROUP, Space, Surplus};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, BLOCK_SIZE, verify};

/// AES-256-GCM, without the schedule for decrypting that GCM never uses.
type Cipher = AesGcm<Aes256Enc, U12>;

pub type Tag = [u8; 16];

/// A key seals one message, so its nonce need not vary.
const NONCE: [u8; 12] = [0; _];

/// The most blocks that the host is asked for at a time.
const MAX_STEP: u64 = 4096;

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
    /// If not 0, the block is only set aside for its file, and reads as zeros.
    unwritten: u8,
    reserved: [u8; 7],
}

impl Pointer {
    pub fn is_null(&self) -> bool {
        self.address == 0
    }

    /// Whether it leads to bytes on the host.
    pub fn is_written(&self) -> bool {
        !self.is_null() && self.unwritten == 0
    }

    fn adjoins(&self, next: &Self) -> bool {
        let follows = self.address.get().checked_add(1) == Some(next.address.get());
        follows && self.is_written() && next.is_written()
    }
}

pub struct Blocks {
    pub host: Box<dyn Host>,
    pub space: Space,
    /// How many things have been brought into memory since it was last cleared.
    pub cached: usize,
    /// No more pages than this have changed in memory, and have yet to be written.
    pub changed_pages: u64,
    /// Of the host file.
    length: u64,
    /// How many blocks to ask the host for next. It falls as the host fills up.
    step: u64,
    /// On a full host, how far the file has been searched for storage that an earlier run set
    /// aside: a group, or `None` once all of it has.
    search: Option<u64>,
    ciphertext: Vec<u8>,
}

impl Blocks {
    pub fn new(host: Box<dyn Host>) -> Result<Self> {
        let length = host.length()? / BLOCK;
        let (space, cached, changed_pages, ciphertext) = Default::default();
        let (step, search) = (GROUP, Some(0));
        Ok(Self { host, space, cached, changed_pages, length, step, search, ciphertext })
    }

    /// Whether the host file has a block there, other than a head.
    pub fn contains(&self, address: u64) -> bool {
        (COPIES..self.length).contains(&address)
    }

    /// How many blocks the host file has.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Takes the stored `map`, and the addresses of its `own` blocks. A file that has been cut is
    /// `EIO`.
    pub fn load_map(&mut self, map: &[u8], own: Vec<u64>) -> Result {
        verify(own.iter().all(|&address| address < self.length))?;
        self.space = Space::new(map, own);
        verify(self.space.end() <= self.length)
    }

    /// Reads one block into `into` for each pointer.
    pub fn get(&self, pointers: &[Pointer], mut into: &mut [u8]) -> Result {
        for run in pointers.chunk_by(Pointer::adjoins) {
            let bytes = into.split_off_mut(..run.len() * BLOCK_SIZE).ok_or(Errno::IO)?;
            if !run[0].is_written() {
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
        let mut keys = vec![[0; 32]; self.ciphertext.len() / BLOCK_SIZE];
        // No keys are kept in hand, since a copy of this memory would use them a second time.
        self.host.random(keys.as_mut_bytes());
        let mut pointers = self.take(keys.len())?;
        let blocks = keys.into_iter().zip(self.ciphertext.chunks_mut(BLOCK_SIZE));
        for (pointer, (key, block)) in pointers.iter_mut().zip(blocks) {
            *pointer = Pointer { tag: seal(&key, block), key, unwritten: 0, ..*pointer };
        }
        self.write(&pointers).inspect_err(|_| self.release_all(&pointers))?;
        Ok(pointers)
    }

    fn write(&mut self, pointers: &[Pointer]) -> Result {
        let mut done = 0;
        for run in pointers.chunk_by(Pointer::adjoins) {
            let bytes = &self.ciphertext[done * BLOCK_SIZE..][..run.len() * BLOCK_SIZE];
            self.host.write_all_at(bytes, run[0].address.get() * BLOCK)?;
            done += run.len();
        }
        Ok(())
    }

    /// Takes unused blocks, and leaves them unwritten.
    pub fn take(&mut self, count: usize) -> Result<Vec<Pointer>> {
        self.reserve(count as u64)?;
        let unwritten = |address: u64| Pointer {
            address: address.into(),
            unwritten: 1,
            ..Pointer::new_zeroed()
        };
        (0..count).map(|_| self.space.take().map(unwritten).ok_or(Errno::NOSPC)).collect()
    }

    /// Takes a block until the next commit.
    pub fn take_for_journal(&mut self) -> Result<u64> {
        let address = self.take(1)?[0].address.get();
        self.space.pin(address);
        self.space.release(address);
        Ok(address)
    }

    /// Pins the blocks that a record of the journal names. Returns `false` if one has not reached
    /// the host, which a power cut can bring about.
    pub fn recover(&mut self, pointers: &[Pointer]) -> Result<bool> {
        if !pointers.iter().all(|pointer| self.contains(pointer.address.get())) {
            return Ok(false);
        }
        for run in pointers.chunk_by(Pointer::adjoins).filter(|run| run[0].is_written()) {
            self.ciphertext.resize(run.len() * BLOCK_SIZE, 0);
            self.host.read_exact_at(&mut self.ciphertext, run[0].address.get() * BLOCK)?;
            let mut blocks = run.iter().zip(self.ciphertext.chunks_mut(BLOCK_SIZE));
            if blocks.any(|(pointer, block)| unseal(&pointer.key, block, &pointer.tag).is_err()) {
                return Ok(false);
            }
        }
        pointers.iter().for_each(|pointer| self.space.pin(pointer.address.get()));
        Ok(true)
    }

    /// Gives up a block. Returns whether it was in use.
    pub fn release(&mut self, pointer: &Pointer) -> bool {
        self.space.release(pointer.address.get())
    }

    pub fn release_all(&mut self, pointers: &[Pointer]) {
        pointers.iter().for_each(|pointer| _ = self.release(pointer));
    }

    /// Sees to it that `count` unused blocks have storage, and takes the lowest that it can get.
    pub fn reserve(&mut self, count: u64) -> Result {
        while self.space.spare() < count {
            let start = self.space.next_unbacked(self.search.unwrap_or(0));
            match self.back(start..start + self.step) {
                Ok(()) => self.step = self.longest_step().min(2 * self.step),
                Err(Errno::NOSPC) if self.step > 1 => self.step /= 2,
                // The host is full and this is a hole, but later blocks may have storage already.
                Err(Errno::NOSPC) if start < self.length && self.search.is_some() => {
                    self.search = Some(start / GROUP + 1);
                }
                Err(Errno::NOSPC) => {
                    self.search = None;
                    return Err(Errno::NOSPC);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn longest_step(&self) -> u64 {
        (self.length / 4).clamp(GROUP, MAX_STEP)
    }

    fn back(&mut self, range: Range<u64>) -> Result {
        let backed = match self.host.reserve(range.start * BLOCK..range.end * BLOCK) {
            Err(Errno::NOSPC | Errno::DQUOT | Errno::FBIG) if self.step > 1 => Err(Errno::NOSPC),
            // Some file systems cannot set storage aside, and some, when full, deny what they have.
            Err(_) => self.fill(range.clone()),
            Ok(()) => Ok(()),
        };
        if backed.is_ok() {
            self.length = self.length.max(range.end);
            self.space.back(range);
        } else if let Ok(length) = self.host.length() {
            // It may have done a part.
            self.length = self.length.max(range.end.min(length / BLOCK));
        }
        backed
    }

    /// Gets storage by writing zeros. A block that is not known to have any is not in use.
    fn fill(&mut self, range: Range<u64>) -> Result {
        let addresses: Vec<_> = range.filter(|&address| !self.space.is_backed(address)).collect();
        let zeros = vec![0; addresses.len().min(GROUP as usize) * BLOCK_SIZE];
        let mut runs = addresses.chunk_by(|a, b| a + 1 == *b && b % GROUP != 0);
        runs.try_for_each(|run| {
            self.host.write_all_at(&zeros[..run.len() * BLOCK_SIZE], run[0] * BLOCK)
        })
    }

    /// Storage that the host fails to take back is merely used again.
    pub fn give_back(&mut self, Surplus { end, holes }: Surplus) {
        self.search = self.search.and(Some(0));
        if end < self.length {
            let _ = self.host.shorten(end * BLOCK);
            self.length = end;
        }
        for hole in holes {
            let _ = self.host.discard(hole.start * BLOCK..hole.end * BLOCK);
        }
    }
}

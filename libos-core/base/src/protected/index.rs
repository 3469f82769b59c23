//! The index of `trusted` mounts, as `docs/trusted-files.md` gives it.
//!
//! A manifest holds one pin for each mount. The pin vouches for the mount's top [`Entry`], a
//! directory's entry for its listing, and a file's entry for a Merkle tree of its blocks. So the
//! index itself need not be trusted, and only the parts that are used are read.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use super::{BLOCK, BLOCK_SIZE, Digest, ReadAt, UNKNOWN_VERSION, is_name, sha256, verify};
use crate::abi::fs::FileKind;
use crate::abi::{Errno, Result};

const MAGIC: [u8; 8] = *b"CLATHIDX";
const VERSION: u32 = 1;

/// The most mounts that one index serves.
pub const MAX_ROOTS: usize = 1 << 16;

/// In the mode of a directory whose listing has a time after each name. Only bundles have those.
const DATED: u32 = 1 << 31;

const DIGESTS_PER_BLOCK: u64 = BLOCK / size_of::<Digest>() as u64;

/// The start of the file. The top entry of each mount follows it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    roots: U32,
}

/// A pinned file, directory or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[derive(Serialize, Deserialize)]
#[serde(from = "Fields", into = "Fields")]
#[repr(C)]
pub struct Entry {
    mode: U32,
    /// Of a file, a link's target or a directory's listing.
    size: U64,
    /// Where in the index the Merkle tree, the target or the listing is.
    offset: U64,
    digest: Digest,
}

type Fields = (u32, u64, u64, Digest);

impl From<Fields> for Entry {
    fn from((mode, size, offset, digest): Fields) -> Self {
        Self { mode: mode.into(), size: size.into(), offset: offset.into(), digest }
    }
}

impl From<Entry> for Fields {
    fn from(Entry { mode, size, offset, digest }: Entry) -> Self {
        (mode.get(), size.get(), offset.get(), digest)
    }
}

/// An entry, with a number that no other in its index has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Numbered {
    pub entry: Entry,
    pub number: u64,
    /// In seconds from 1970, if its listing has one.
    pub time: Option<i64>,
}

pub type Listing = BTreeMap<Box<[u8]>, Numbered>;

/// Finds the top entry that `pin` vouches for.
pub fn root(index: &(impl ReadAt + ?Sized), pin: &Digest) -> Result<Numbered> {
    let mut header = Header::new_zeroed();
    index.read_exact_at(header.as_mut_bytes(), 0)?;
    verify(header.magic == MAGIC)?;
    if header.version != VERSION {
        return Err(UNKNOWN_VERSION);
    }
    let mut roots = alloc::vec![Entry::new_zeroed(); MAX_ROOTS.min(header.roots.get() as usize)];
    index.read_exact_at(roots.as_mut_bytes(), size_of::<Header>() as u64)?;
    let found = roots.iter().position(|entry| entry.pin() == *pin).ok_or(Errno::IO)?;
    Ok(Numbered { entry: roots[found], number: root_offset(found) as u64, time: None })
}

fn root_offset(root: usize) -> usize {
    size_of::<Header>() + root * size_of::<Entry>()
}

impl Entry {
    pub fn kind(&self) -> FileKind {
        FileKind::of_mode(self.mode.get())
    }

    pub fn permissions(&self) -> u32 {
        self.mode.get() & 0o7777
    }

    pub fn size(&self) -> u64 {
        self.size.get()
    }

    pub fn offset(&self) -> u64 {
        self.offset.get()
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// The hash that vouches for it as the top of a tree.
    pub fn pin(&self) -> Digest {
        sha256(&[&MAGIC, &VERSION.to_le_bytes(), self.as_bytes()])
    }

    /// A link's target, or a directory's listing as it is stored.
    pub fn text(&self, index: &(impl ReadAt + ?Sized)) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        text.try_reserve_exact(self.size() as usize).map_err(|_| Errno::NOMEM)?;
        text.resize(self.size() as usize, 0);
        index.read_exact_at(&mut text, self.offset.get())?;
        verify(sha256(&[&text]) == self.digest).map(|()| text)
    }

    pub fn listing(&self, index: &(impl ReadAt + ?Sized)) -> Result<Listing> {
        let text = self.text(index)?;
        let (mut rest, mut listing) = (&text[..], Listing::new());
        while !rest.is_empty() {
            let number = self.offset.get() + (text.len() - rest.len()) as u64;
            let (entry, after) = Self::read_from_prefix(rest).map_err(|_| Errno::IO)?;
            let (&length, after) = after.split_first().ok_or(Errno::IO)?;
            let (name, after) = after.split_at_checked(length.into()).ok_or(Errno::IO)?;
            let (time, after) = match after.split_first_chunk() {
                _ if self.mode.get() & DATED == 0 => (None, after),
                Some((time, after)) => (Some(i64::from_le_bytes(*time)), after),
                None => return Err(Errno::IO),
            };
            verify(is_name(name))?;
            listing.insert(name.into(), Numbered { entry, number, time });
            rest = after;
        }
        Ok(listing)
    }
}

/// Checks the blocks of one file. It keeps the part of the tree that vouched for the last.
pub struct Verifier {
    top: Digest,
    /// From the leaves up. A file of one block has none.
    levels: Vec<Level>,
}

struct Level {
    offset: u64,
    digests: u64,
    /// A block of this level that has been checked, and its number.
    known: Option<(u64, Vec<Digest>)>,
}

impl Verifier {
    pub fn new(file: &Entry) -> Self {
        let (mut offset, mut digests) = (file.offset.get(), file.size().div_ceil(BLOCK));
        let mut levels = Vec::new();
        while digests > 1 {
            levels.push(Level { offset, digests, known: None });
            offset = offset.saturating_add(digests * size_of::<Digest>() as u64);
            digests = digests.div_ceil(DIGESTS_PER_BLOCK);
        }
        Self { top: file.digest, levels }
    }

    /// Checks `bytes`, which start at a block's `offset`, and end with a block or with the file.
    pub fn check(&mut self, index: &(impl ReadAt + ?Sized), offset: u64, bytes: &[u8]) -> Result {
        (offset / BLOCK..).zip(bytes.chunks(BLOCK_SIZE)).try_for_each(|(number, block)| {
            verify(sha256(&[block]) == expected(index, &mut self.levels, &self.top, number)?)
        })
    }
}

/// The digest with this `number` in the first of `levels`.
fn expected(
    index: &(impl ReadAt + ?Sized),
    levels: &mut [Level],
    top: &Digest,
    number: u64,
) -> Result<Digest> {
    let Some((level, above)) = levels.split_first_mut() else { return Ok(*top) };
    let (block, slot) = (number / DIGESTS_PER_BLOCK, number % DIGESTS_PER_BLOCK);
    if level.known.as_ref().is_none_or(|(known, _)| *known != block) {
        let count = level.digests.saturating_sub(block * DIGESTS_PER_BLOCK).min(DIGESTS_PER_BLOCK);
        let mut digests = alloc::vec![Digest::default(); count as usize];
        index.read_exact_at(digests.as_mut_bytes(), level.offset.saturating_add(block * BLOCK))?;
        verify(sha256(&[digests.as_bytes()]) == expected(index, above, top, block)?)?;
        level.known = Some((block, digests));
    }
    let known = level.known.as_ref().and_then(|(_, digests)| digests.get(slot as usize));
    known.copied().ok_or(Errno::IO)
}

/// The digests of a file's blocks.
#[derive(Default)]
pub struct Leaves {
    digests: Vec<Digest>,
    size: u64,
}

impl Leaves {
    /// Takes more of the file: whole blocks, unless the file ends with them.
    pub fn add(&mut self, bytes: &[u8]) {
        self.digests.extend(digests_of(bytes));
        self.size += bytes.len() as u64;
    }
}

fn digests_of(bytes: &[u8]) -> impl Iterator<Item = Digest> {
    bytes.chunks(BLOCK_SIZE).map(|block| sha256(&[block]))
}

/// Makes an index, from the leaves of each tree up.
pub struct Writer {
    /// Where in the index `bytes` go.
    start: u64,
    bytes: Vec<u8>,
    roots: usize,
}

impl Writer {
    /// An index for this many mounts, which is at most [`MAX_ROOTS`].
    pub fn new(roots: usize) -> Self {
        let header = Header { magic: MAGIC, version: VERSION.into(), roots: (roots as u32).into() };
        let mut bytes = header.as_bytes().to_vec();
        bytes.resize(root_offset(roots), 0);
        Self { start: 0, bytes, roots: 0 }
    }

    /// The part of an index that starts at `offset`. It has no roots.
    pub fn at(offset: u64) -> Self {
        Self { start: offset, bytes: Vec::new(), roots: 0 }
    }

    pub fn file(&mut self, permissions: u32, leaves: Leaves) -> Entry {
        let Leaves { mut digests, size } = leaves;
        let entry = self.next_entry(FileKind::Regular, permissions, size);
        while digests.len() > 1 {
            self.bytes.extend_from_slice(digests.as_bytes());
            digests = digests_of(digests.as_bytes()).collect();
        }
        Entry { digest: digests.pop().unwrap_or_else(|| sha256(&[])), ..entry }
    }

    pub fn link(&mut self, target: &[u8]) -> Entry {
        self.text(FileKind::Symlink, 0o777, target)
    }

    /// No name is longer than `NAME_MAX`.
    pub fn directory(&mut self, permissions: u32, entries: &BTreeMap<Vec<u8>, Entry>) -> Entry {
        let mut listing = Vec::new();
        for (name, entry) in entries {
            listing.extend([entry.as_bytes(), &[name.len() as u8], name].concat());
        }
        self.text(FileKind::Directory, permissions, &listing)
    }

    /// As [`directory`](Self::directory), with a time for each entry.
    pub fn dated(&mut self, permissions: u32, entries: &BTreeMap<Vec<u8>, (Entry, i64)>) -> Entry {
        let mut listing = Vec::new();
        for (name, (entry, time)) in entries {
            let parts = [entry.as_bytes(), &[name.len() as u8], name, &time.to_le_bytes()];
            listing.extend(parts.concat());
        }
        let entry = self.text(FileKind::Directory, permissions, &listing);
        Entry { mode: (entry.mode.get() | DATED).into(), ..entry }
    }

    /// Makes `entry` the top of the next mount, and returns that mount's pin.
    pub fn root(&mut self, entry: Entry) -> Digest {
        let place = root_offset(self.roots)..root_offset(self.roots + 1);
        self.bytes[place].copy_from_slice(entry.as_bytes());
        self.roots += 1;
        entry.pin()
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    fn text(&mut self, kind: FileKind, permissions: u32, text: &[u8]) -> Entry {
        let entry = self.next_entry(kind, permissions, text.len() as u64);
        self.bytes.extend_from_slice(text);
        Entry { digest: sha256(&[text]), ..entry }
    }

    fn next_entry(&self, kind: FileKind, permissions: u32, size: u64) -> Entry {
        Entry {
            mode: (kind.mode_bits() | permissions & 0o7777).into(),
            size: size.into(),
            offset: (self.start + self.bytes.len() as u64).into(),
            digest: Digest::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An index of a directory that holds `contents` as `file`, and its pin.
    fn index_of(contents: &[u8]) -> (Vec<u8>, Digest) {
        let (mut writer, mut leaves) = (Writer::new(1), Leaves::default());
        leaves.add(contents);
        let entries = [(b"file".to_vec(), writer.file(0o644, leaves))].into();
        let top = writer.directory(0o755, &entries);
        let pin = writer.root(top);
        (writer.finish(), pin)
    }

    fn check(index: &[u8], pin: &Digest, offset: usize, bytes: &[u8]) -> Result {
        let file = root(index, pin)?.entry.listing(index)?[&b"file"[..]].entry;
        Verifier::new(&file).check(index, offset as u64, bytes)
    }

    fn blocks(count: usize) -> Vec<u8> {
        (0..count).flat_map(|number| [number as u8; BLOCK_SIZE]).collect()
    }

    #[test]
    fn trees_of_each_shape_vouch_for_their_last_block() {
        let contents = blocks(130);
        let full = DIGESTS_PER_BLOCK as usize * BLOCK_SIZE;
        for size in [1, BLOCK_SIZE, BLOCK_SIZE + 1, full, full + 1, contents.len()] {
            let (index, pin) = index_of(&contents[..size]);
            let last = (size - 1) / BLOCK_SIZE * BLOCK_SIZE;
            assert_eq!(check(&index, &pin, last, &contents[last..size]), Ok(()));
            assert_eq!(check(&index, &pin, last, b"other"), Err(Errno::IO));
        }
    }

    #[test]
    fn a_block_counts_only_in_its_own_place() {
        let contents = blocks(3);
        let (index, pin) = index_of(&contents);
        assert_eq!(check(&index, &pin, BLOCK_SIZE, &contents[..BLOCK_SIZE]), Err(Errno::IO));
    }

    #[test]
    fn every_byte_of_an_index_is_vouched_for() {
        let contents = blocks(2);
        let (index, pin) = index_of(&contents);
        for at in 0..index.len() {
            let mut changed = index.clone();
            changed[at] ^= 0x81;
            assert!(check(&changed, &pin, 0, &contents).is_err(), "byte {at}");
            assert!(check(&index[..at], &pin, 0, &contents).is_err(), "cut at {at}");
        }
    }
}

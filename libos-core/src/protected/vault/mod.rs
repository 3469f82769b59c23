//! The store behind an `encrypted` mount, as `docs/encrypted-files.md` gives it.
//!
//! A whole file system is kept in one host file, as a tree of sealed blocks. Each block has a random
//! key of its own, which is held with its tag in the block above it; so no key seals twice, and the
//! head at the top vouches for everything.
//!
//! No block that the head on storage leads to is ever overwritten. A [commit](Store::commit) writes
//! what has changed elsewhere, and then a new head. So a crash leaves the state of some commit.
//!
//! An operation on names first loads all that it needs, and then changes only memory. A failure
//! therefore never leaves one half done.

mod blocks;
mod directory;
mod files;
mod head;
mod inode;
mod key;
mod names;
mod space;
mod stream;
#[cfg(test)]
mod tests;
mod xattr;

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use zerocopy::{FromZeros, IntoBytes};

use self::blocks::Blocks;
use self::directory::Directory;
pub use self::head::blank;
use self::head::{Head, Heads};
use self::inode::Inode;
pub use self::key::{Edition, Key, Keyring};
pub use self::names::Place;
use self::stream::Stream;
use super::{ReadAt, verify};
use crate::abi::fs::{FileId, FileKind, Metadata};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};

/// The store's name in a vault's directory.
pub const STORE_NAME: &str = "store";

/// The store is intact, but was made with another key.
pub const WRONG_KEY: Errno = Errno::KEYREJECTED;

/// The inode of the top directory.
pub const ROOT: u64 = 1;

/// As a user or a group: whoever the sandbox runs as.
pub const GUEST: u32 = u32::MAX;

/// How long to wait for a store's lock. The last processes of a sandbox outlive its command briefly.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// How many blocks and inodes may be brought into memory before it is cleared.
const CACHE_LIMIT: usize = 2048;

/// The most files that may be open with no name.
const MAX_ORPHANS: usize = 1 << 20;

/// The host file of a store, and what else a store needs from outside. Whoever supplies it sees to
/// it that a writer is the file's only user.
pub trait Host: ReadAt + Send {
    fn length(&self) -> Result<u64>;

    /// Fails with `ENOSPC` or `EIO`.
    fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> Result;

    /// Makes all earlier writes durable.
    fn sync(&mut self) -> Result;

    /// Sets storage aside for later writes, without lengthening the file.
    fn reserve(&mut self, range: Range<u64>) -> Result;

    /// Gives up the storage behind `range`.
    fn discard(&mut self, range: Range<u64>) -> Result;

    fn shorten(&mut self, length: u64) -> Result;

    /// Bytes that are fit for keys.
    fn random(&mut self, into: &mut [u8]);

    fn now(&self) -> Timespec;
}

pub struct Store {
    blocks: Blocks,
    heads: Heads,
    /// The records of all inodes.
    table: Stream,
    /// The first of a chain of unused inodes, or 0.
    first_free: u64,
    /// A bit for each block that is in use.
    map: Stream,
    /// Inodes with no name. They are stored so that a crash does not leak them.
    orphans: BTreeSet<u64>,
    orphan_list: Stream,
    inodes: BTreeMap<u64, Inode>,
    directories: BTreeMap<u64, Directory>,
    changed: bool,
    /// The last attempt to empty the cache failed, so nothing more may be put in it.
    congested: bool,
    /// Nothing more may be written: the store is only for reading, or a failure has left it
    /// unknown what storage holds.
    frozen: bool,
}

impl Store {
    /// Opens a store that is not to be changed. Nothing is written to it.
    pub fn open_to_read(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<Self> {
        let (heads, found) = Heads::read(&*host, keys)?;
        let head = found.unwrap_or_else(Head::new_zeroed);
        let mut store = Self {
            blocks: Blocks::new(host)?,
            heads,
            table: Stream::new(&head.table)?,
            first_free: head.first_free.get(),
            map: Stream::new(&head.map)?,
            orphans: BTreeSet::new(),
            orphan_list: Stream::new(&head.orphans)?,
            inodes: BTreeMap::new(),
            directories: BTreeMap::new(),
            changed: false,
            congested: false,
            frozen: false,
        };
        if found.is_none() {
            store.make_root()?;
        }
        store.frozen = true;
        verify(store.metadata(ROOT)?.kind == FileKind::Directory)?;
        Ok(store)
    }

    /// Opens a store, or makes a [`blank`] one the key's.
    pub fn open(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<Self> {
        let mut store = Self::open_to_read(host, keys)?;
        let is_new = store.changed;
        // The last writer may have been killed before its head was durable.
        store.blocks.host.sync()?;
        store.load_map()?;
        store.frozen = false;
        let list = store.orphan_list.read_all(&mut store.blocks, MAX_ORPHANS * size_of::<u64>())?;
        for number in list.as_chunks().0 {
            store.orphans.insert(u64::from_le_bytes(*number));
            // An inode that cannot be read cannot be freed, and harms no other.
            let _ = store.forget(u64::from_le_bytes(*number));
        }
        if is_new {
            store.commit()?;
        }
        Ok(store)
    }

    /// Whether a crash would lose anything.
    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// Makes every change so far durable. After `ENOSPC` it may be tried again.
    pub fn commit(&mut self) -> Result {
        if !self.changed {
            return Ok(());
        }
        verify(!self.frozen)?;
        self.blocks.committing = true;
        let mut written = self.write_tree();
        if written == Err(Errno::NOSPC) {
            // The holes in the file have no storage behind them, but its end has some set aside.
            self.blocks.space.set_floor(self.blocks.length());
            written = self.write_tree();
            self.blocks.space.set_floor(0);
        }
        self.blocks.committing = false;
        written?;

        // A host may forget what it failed to sync, and then report the next sync as a success.
        self.frozen = true;
        self.blocks.host.sync()?;
        let (table, map, orphans) =
            (self.table.record(), self.map.record(), self.orphan_list.record());
        self.heads.write(&mut *self.blocks.host, self.first_free, table, map, orphans)?;
        self.blocks.settle();
        (self.frozen, self.changed) = (false, false);
        Ok(())
    }

    fn make_root(&mut self) -> Result {
        let now = self.blocks.host.now();
        let like = Metadata {
            uid: GUEST,
            gid: GUEST,
            accessed: now,
            modified: now,
            changed: now,
            ..Metadata::new(FileId::default(), FileKind::Directory, 0o755)
        };
        self.create(&like, b"")?;
        self.relink(ROOT, 2)
    }

    fn load_map(&mut self) -> Result {
        let limit = self.blocks.length().div_ceil(64) as usize * size_of::<u64>();
        let map = self.map.read_all(&mut self.blocks, limit)?;
        self.blocks.load_map(&map, self.map.addresses())
    }

    /// Writes all that a new head will lead to.
    fn write_tree(&mut self) -> Result {
        self.write_inodes()?;
        let blocks = &mut self.blocks;
        let orphans: Vec<_> = self.orphans.iter().map(|number| number.to_le_bytes()).collect();
        self.orphan_list.replace(blocks, orphans.as_bytes())?;
        self.orphan_list.flush(blocks)?;

        let (length, changes) = blocks.space.changes();
        self.map.resize(blocks, length)?;
        for (offset, word) in changes {
            self.map.write(blocks, offset, &word)?;
        }
        blocks.space.storing_map = true;
        let flushed = self.map.flush(blocks);
        blocks.space.storing_map = false;
        flushed
    }

    fn write_inodes(&mut self) -> Result {
        let blocks = &mut self.blocks;
        for (number, inode) in self.inodes.iter_mut().filter(|(_, inode)| inode.dirty) {
            if let Some(directory) = self.directories.get_mut(number) {
                directory.save(blocks, &mut inode.contents)?;
            }
            inode.save(blocks, &mut self.table)?;
        }
        self.table.flush(blocks)
    }

    /// Comes before each operation that may fill the cache with changes.
    fn make_room(&mut self) -> Result {
        verify(!self.frozen)?;
        if self.congested || self.blocks.cached >= CACHE_LIMIT {
            self.empty_cache()
        } else {
            Ok(())
        }
    }

    /// Comes before any other operation. Reading and removing must work when the host is full.
    fn trim(&mut self) {
        if self.blocks.cached >= CACHE_LIMIT {
            let _ = self.empty_cache();
        }
    }

    fn empty_cache(&mut self) -> Result {
        let written = if self.frozen { Ok(()) } else { self.write_inodes() };
        self.inodes.retain(|_, inode| inode.shed());
        self.table.shed();
        // A directory costs more to load again than a block does, so they go only when many.
        if self.directories.len() > CACHE_LIMIT / 8 {
            self.directories.retain(|number, _| self.inodes.contains_key(number));
        }
        (self.blocks.cached, self.congested) = (0, written.is_err());
        written
    }
}

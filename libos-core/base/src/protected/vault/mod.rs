//! The store behind an `encrypted` mount, as `docs/encrypted-files.md` gives it.
//!
//! A whole file system is kept in one host file, as a tree of sealed blocks. Each block has a
//! random key of its own, which is held with its tag in the block above it; so no key seals twice,
//! and the head at the top vouches for everything.
//!
//! No block that the head on storage leads to is ever overwritten. A [commit](Store::commit) writes
//! what has changed elsewhere, and then a new head. Between commits each operation is recorded in a
//! journal, which is not synced, and which the next opening replays. So a kill loses no operation
//! that has returned, and a power cut leaves the last commit and some of the operations that
//! followed it, with none left out between.
//!
//! An operation checks and loads all that it needs, makes room, writes its record, and then changes
//! only memory. A failure therefore never leaves one half done.

mod blocks;
mod directory;
mod files;
mod head;
mod inode;
mod journal;
mod key;
mod names;
mod operation;
mod reservation;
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
use self::journal::{Anchor, Journal};
pub use self::key::{Edition, Key, Keyring};
pub use self::names::EntryName;
use self::space::Surplus;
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

/// How long to wait for a store's lock. The last processes of a sandbox outlive its command
/// briefly.
pub const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// How many blocks and inodes may be brought into memory before it is cleared, and how many pages
/// may be changed there before they are written.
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

    /// Sets storage aside for later writes, and lengthens the file if need be.
    fn reserve(&mut self, range: Range<u64>) -> Result;

    /// Gives up the storage behind `range`.
    fn discard(&mut self, range: Range<u64>) -> Result;

    fn shorten(&mut self, length: u64) -> Result;

    /// Bytes that are fit for keys.
    fn random(&mut self, into: &mut [u8]);

    fn now(&self) -> Timespec;
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    /// Operations come from the journal.
    Replaying,
    /// Operations go to the journal.
    Journaling,
    /// Operations last only if they are committed.
    Batch,
}

pub struct Store {
    mode: Mode,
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
    /// Where the next record goes. Each writer starts a journal of its own with a commit, so no
    /// record follows a torn one, or is under a head of an earlier version or an earlier key.
    journal: Option<Journal>,
    /// The head on storage.
    head: Head,
    /// How many blocks the file had when it was opened or last committed.
    settled_length: u64,
    /// The time of the operation that is under way.
    now: Timespec,
    changed: bool,
    changed_inodes: u64,
    /// About how many pages have been written since the last commit, to free memory.
    spilled: u64,
    /// The pages of the table and of directories that will change when those are saved.
    deferred: BTreeSet<(u64, u8, u64)>,
    /// Nothing more may be written: the store is only for reading, or a failure has left it
    /// unknown what storage holds.
    frozen: bool,
}

impl Store {
    /// Opens a store, or makes a [`blank`] one the key's.
    pub fn open(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<Self> {
        Self::open_to_write(host, keys, Mode::Journaling)
    }

    /// As [`open`](Self::open), for changes that are to last all together, at a commit, or not at
    /// all. The store keeps its version.
    pub fn open_for_batch(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<Self> {
        Self::open_to_write(host, keys, Mode::Batch)
    }

    /// Opens a store that is not to be changed. Nothing is written to it. It comes with an error if
    /// damage may have cost it some of the operations since its last commit.
    pub fn open_to_read(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<(Self, Result)> {
        let mut store = Self::load(host, keys)?;
        // Files can be read without it.
        let _ = store.load_map();
        store.frozen = true;
        let recovered = store.recover();
        store.mode = Mode::Batch;
        verify(store.metadata(ROOT)?.kind == FileKind::Directory)?;
        Ok((store, recovered))
    }

    fn open_to_write(host: Box<dyn Host>, keys: &dyn Keyring, mode: Mode) -> Result<Self> {
        let mut store = Self::load(host, keys)?;
        // The last writer may have been killed before its head was durable.
        store.blocks.host.sync()?;
        store.load_map()?;
        store.recover()?;
        verify(store.metadata(ROOT)?.kind == FileKind::Directory)?;
        (store.mode, store.frozen) = (mode, false);
        match store.commit() {
            // A copy of a store may lack the storage that was set aside. It can still be read.
            Err(Errno::NOSPC) if store.head.generation != 0 => return Ok(store),
            outcome => outcome?,
        }
        for number in store.orphans.clone() {
            // An inode that cannot be read cannot be freed, and harms no other.
            let _ = store.forget(number);
        }
        Ok(store)
    }

    fn load(host: Box<dyn Host>, keys: &dyn Keyring) -> Result<Self> {
        let (heads, head) = Heads::read(&*host, keys)?;
        let head = head.unwrap_or_else(Head::new_zeroed);
        let blocks = Blocks::new(host)?;
        Ok(Self {
            mode: Mode::Replaying,
            now: blocks.host.now(),
            settled_length: blocks.length(),
            blocks,
            heads,
            table: Stream::new(&head.table)?,
            first_free: head.first_free.get(),
            map: Stream::new(&head.map)?,
            orphans: BTreeSet::new(),
            orphan_list: Stream::new(&head.orphans)?,
            inodes: BTreeMap::new(),
            directories: BTreeMap::new(),
            journal: None,
            head,
            changed: false,
            changed_inodes: 0,
            spilled: 0,
            deferred: BTreeSet::new(),
            frozen: false,
        })
    }

    /// Brings memory to where the last writer left off.
    fn recover(&mut self) -> Result {
        if self.head.generation == 0 {
            return self.make_root();
        }
        let list = self.orphan_list.read_all(&mut self.blocks, MAX_ORPHANS * size_of::<u64>())?;
        self.orphans.extend(list.as_chunks().0.iter().map(|number| u64::from_le_bytes(*number)));
        let Head { journal, length, .. } = self.head;
        let mut count = 0;
        let is_whole = verify(self.blocks.length() >= length.get());
        let is_whole = self.scan_journal(&journal, &mut count).and(is_whole);
        // Blocks that look unused may then belong to records that were not reached.
        self.frozen |= is_whole.is_err();
        self.replay(&journal, count).and(is_whole)
    }

    /// Whether a power cut could lose anything.
    pub fn has_changed(&self) -> bool {
        self.changed
    }

    /// Makes every change so far durable, and empties the journal. After `ENOSPC` it may be tried
    /// again.
    pub fn commit(&mut self) -> Result {
        if self.changed { self.write_commit(self.working_spare()) } else { Ok(()) }
    }

    /// Makes every change so far durable. If the host has gone back on the storage that it set
    /// aside, a synced journal does that as well as a commit.
    pub fn sync(&mut self) -> Result {
        match self.commit() {
            Err(Errno::NOSPC) if self.mode == Mode::Journaling && !self.frozen => {
                self.blocks.host.sync().inspect_err(|_| self.frozen = true)
            }
            outcome => outcome,
        }
    }

    /// As [`sync`](Self::sync), when no more changes are expected soon. It keeps less storage.
    pub fn sync_and_shrink(&mut self) -> Result {
        match self.changed.then(|| self.write_commit(self.resting_spare())) {
            Some(Err(Errno::NOSPC)) if !self.frozen => self.sync(),
            outcome => outcome.unwrap_or(Ok(())),
        }
    }

    /// Ends a batch with no commit, and gives the host back what the file has grown by.
    pub fn abandon(mut self) {
        if self.mode == Mode::Batch && !self.frozen {
            self.blocks.give_back(Surplus { end: self.settled_length, holes: Vec::new() });
        }
    }

    /// Afterwards the store keeps the storage of this many `spare` blocks.
    fn write_commit(&mut self, spare: u64) -> Result {
        verify(!self.frozen)?;
        self.write_tree()?;
        // For the next journal.
        self.blocks.reserve(1)?;

        // A host may forget what it failed to sync, and then report the next sync as a success.
        self.frozen = true;
        self.blocks.host.sync()?;
        self.blocks.space.settle();
        let is_journaling = self.mode == Mode::Journaling;
        let mut head = Head {
            first_free: self.first_free.into(),
            table: self.table.record(),
            map: self.map.record(),
            orphans: self.orphan_list.record(),
            ..self.head
        };
        if is_journaling || !head.journal.is_null() {
            head.journal = Anchor::new(&mut self.blocks)?;
        }
        let surplus = self.blocks.space.shrink(spare);
        self.settled_length = surplus.as_ref().map_or(self.blocks.length(), |it| it.end);
        head.length = self.settled_length.into();
        self.head = self.heads.write(&mut *self.blocks.host, head)?;
        if let Some(surplus) = surplus {
            self.blocks.give_back(surplus);
        }
        self.journal = is_journaling.then(|| Journal::at(&head.journal));
        (self.frozen, self.changed) = (false, false);
        (self.blocks.changed_pages, self.spilled) = (0, 0);
        Ok(())
    }

    fn make_root(&mut self) -> Result {
        let now = self.now;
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
        self.table.flush(blocks)?;
        self.deferred.clear();
        (blocks.changed_pages, self.changed_inodes) = (0, 0);
        Ok(())
    }

    /// Called before each operation.
    fn trim(&mut self) {
        if self.blocks.cached >= CACHE_LIMIT {
            self.empty_cache();
        }
    }

    /// Forgets all that has not changed.
    fn empty_cache(&mut self) {
        self.inodes.retain(|_, inode| inode.shed());
        self.table.shed();
        // A directory costs more to load again than a block does, so they go only when many.
        if self.directories.len() > CACHE_LIMIT / 8 {
            self.directories.retain(|number, _| self.inodes.contains_key(number));
        }
        self.blocks.cached = 0;
    }
}

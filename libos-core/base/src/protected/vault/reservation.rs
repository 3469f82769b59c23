//! Space reservation: sets the host's storage aside before an operation, so that the next commit
//! cannot run out.
//!
//! A commit writes every changed page anew, and only then frees the old ones. So the store always
//! keeps as many spare blocks as that would take. It keeps a margin besides, which only operations
//! that do not make it larger may use. Their commit gives the margin back, so on a full disk files
//! can still be removed, cut and overwritten.

use core::ops::Range;

use super::stream::Stream;
use super::{CACHE_LIMIT, Mode, Store};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, verify};

/// The most whole blocks that one operation writes.
pub const MAX_RUN: usize = 32;

/// The most blocks that an operation adds to the journal and to the next commit, apart from its
/// data: the pages above four inodes and two names, or above one inode and two places in its file.
const OPERATION: u64 = 48;

/// Enough for any operation that may use it, and for the map and the orphans to grow a little.
const MARGIN: u64 = OPERATION + MAX_RUN as u64 + 16;

/// How many blocks may wait for a commit to free them, the journal's among them.
const MAX_STALE: u64 = (256 << 20) / BLOCK;

/// How many pages may change between commits. A reader must hold them all to replay the journal.
const MAX_SPILLED: u64 = (64 << 20) / BLOCK;

/// What an operation may take.
#[derive(Clone, Copy)]
pub struct Cost {
    blocks: u64,
    /// Whether the store may still be larger after the next commit.
    grows: bool,
}

impl Cost {
    /// Freeing an inode takes least, so it is the last thing that a full store can do.
    pub const FREEING: Self = Self { blocks: OPERATION / 2, grows: false };
    pub const IN_PLACE: Self = Self::new(false);
    pub const GROWING: Self = Self::new(true);

    pub const fn new(grows: bool) -> Self {
        Self { blocks: OPERATION, grows }
    }

    pub fn plus(self, blocks: usize) -> Self {
        Self { blocks: self.blocks + blocks as u64, ..self }
    }
}

impl Store {
    /// Called before an operation changes anything. It may commit, but leaves all that is in
    /// memory.
    pub(super) fn make_room(&mut self, cost: Cost) -> Result {
        if self.mode == Mode::Replaying {
            // What cannot be written stays in memory.
            self.frozen = self.frozen || self.spill().is_err();
            return Ok(());
        }
        verify(!self.frozen)?;
        self.spill()?;
        if self.mode == Mode::Batch {
            return self.reserve(cost);
        }
        let is_long = self.spilled >= MAX_SPILLED || self.blocks.space.stale() >= MAX_STALE;
        if self.journal.is_none() || is_long {
            self.write_commit(self.working_spare())?;
        }
        match self.reserve(cost) {
            Err(Errno::NOSPC) if self.changed => self.commit().and_then(|()| self.reserve(cost)),
            outcome => outcome,
        }
    }

    /// How many bytes of the host's the store holds, and could put to new use.
    pub fn reusable_bytes(&self) -> u64 {
        (self.blocks.space.spare() + self.blocks.space.stale()) * BLOCK
    }

    /// Counts the pages that the next commit will change to store `range` of a directory, or of the
    /// table as inode 0.
    pub(super) fn defer(&mut self, number: u64, range: Range<u64>) {
        let stream = self.inodes.get(&number).map_or(&self.table, |inode| &inode.contents);
        self.deferred.extend(stream.pages(range).map(|(level, index)| (number, level, index)));
    }

    /// How many spare blocks a store keeps when it is not in use.
    pub(super) fn resting_spare(&self) -> u64 {
        self.overhead() + MARGIN
    }

    /// How many it keeps otherwise, lest each commit return what the next operation asks for.
    pub(super) fn working_spare(&self) -> u64 {
        self.resting_spare() + OPERATION + 2 * self.blocks.longest_step()
    }

    /// The most blocks that a commit would now take.
    pub(super) fn commit_cost(&self) -> u64 {
        self.changed_pages() + self.overhead()
    }

    /// Writes the changed pages to unused blocks, if they are many, so that they can leave memory.
    fn spill(&mut self) -> Result {
        let load = self.changed_pages() + self.changed_inodes / 4;
        if load >= CACHE_LIMIT as u64 {
            self.write_inodes()?;
            self.spilled += load;
        }
        Ok(())
    }

    fn reserve(&mut self, cost: Cost) -> Result {
        let needed = self.commit_cost() + cost.blocks;
        match self.blocks.reserve(needed + MARGIN) {
            Err(Errno::NOSPC) if !cost.grows => self.blocks.reserve(needed),
            outcome => outcome,
        }
    }

    fn changed_pages(&self) -> u64 {
        self.blocks.changed_pages + self.deferred.len() as u64
    }

    /// What any commit may write: the whole map, the orphans, and the start of a journal.
    fn overhead(&self) -> u64 {
        let whole = |stream: &Stream, size| stream.blocks_if_full(size + BLOCK);
        let orphans = (self.orphans.len() * size_of::<u64>()) as u64;
        whole(&self.map, self.blocks.length() / 8) + whole(&self.orphan_list, orphans) + 1
    }
}

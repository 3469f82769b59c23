//! The block allocator's bitmaps: which blocks of a store are in use, and which of the others have
//! the host's storage behind them.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use super::head::COPIES;

/// The blocks in a group. Storage inside the file goes back to the host in whole groups.
pub const GROUP: u64 = u64::BITS as u64;

/// A bit for each block of a group.
#[derive(Clone, Copy, Default)]
struct Word {
    /// In use now. This is what the stored map holds.
    live: u64,
    /// In use by the stored map, which would otherwise change by being written.
    own: u64,
    /// In use by the last commit or by its journal, and so not to be overwritten before the next.
    pinned: u64,
    /// Known to have storage.
    backed: u64,
}

impl Word {
    fn taken(&self) -> u64 {
        self.live | self.own | self.pinned
    }

    fn spare(&self) -> u64 {
        self.backed & !self.taken()
    }

    fn stale(&self) -> u64 {
        self.pinned & !(self.live | self.own)
    }
}

#[derive(Default)]
pub struct Space {
    words: Vec<Word>,
    /// The words that have changed since the last commit.
    touched: BTreeSet<usize>,
    spare: u64,
    stale: u64,
    /// No earlier word has a spare block.
    first_spare: usize,
    /// No earlier word lacks storage.
    first_unbacked: usize,
    /// The blocks that are taken now are the stored map's.
    pub storing_map: bool,
}

/// What the host can have back after a commit.
pub struct Surplus {
    /// All from this address on.
    pub end: u64,
    pub holes: Vec<Range<u64>>,
}

impl Space {
    /// From the stored `map`, and the addresses of its `own` blocks.
    pub fn new(map: &[u8], own: Vec<u64>) -> Self {
        let live = map.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let words = live.map(|live| Word { live, ..Word::default() }).collect();
        let mut space = Self { words, ..Self::default() };
        space.update(0, |word| word.live |= (1 << COPIES) - 1);
        own.into_iter().for_each(|at| space.update(group(at), |word| word.own |= bit(at)));
        for word in &mut space.words {
            (word.pinned, word.backed) = (word.taken(), word.taken());
        }
        space
    }

    /// How many unused blocks have storage.
    pub fn spare(&self) -> u64 {
        self.spare
    }

    /// How many blocks the next commit will free.
    pub fn stale(&self) -> u64 {
        self.stale
    }

    /// The address after the last block that may not be overwritten.
    pub fn end(&self) -> u64 {
        let last = self.words.iter().rposition(|word| word.taken() != 0);
        last.map_or(0, |at| at as u64 * GROUP + u64::from(self.words[at].taken().ilog2()) + 1)
    }

    #[cfg(test)]
    pub fn live_blocks(&self) -> u32 {
        self.words.iter().map(|word| word.live.count_ones()).sum()
    }

    pub fn is_backed(&self, address: u64) -> bool {
        self.word(group(address)).backed & bit(address) != 0
    }

    /// The lowest block that is not known to have storage, from the start of the group `first` on.
    pub fn next_unbacked(&mut self, first: u64) -> u64 {
        let search = |from| (from..).find(|&at| self.word(at).backed != !0).unwrap_or(from);
        let lowest = search(self.first_unbacked);
        let index = search(lowest.max(first as usize));
        self.first_unbacked = lowest;
        index as u64 * GROUP + u64::from(self.word(index).backed.trailing_ones())
    }

    /// Records that these blocks have storage.
    pub fn back(&mut self, range: Range<u64>) {
        range.for_each(|address| self.update(group(address), |word| word.backed |= bit(address)));
    }

    /// Takes the lowest spare block.
    pub fn take(&mut self) -> Option<u64> {
        self.first_spare += self.words.get(self.first_spare..)?.iter().position(has_spare)?;
        let offset = self.words[self.first_spare].spare().trailing_zeros();
        let address = self.first_spare as u64 * GROUP + u64::from(offset);
        match self.storing_map {
            true => self.change(address, |word, bit| word.own |= bit),
            false => self.change(address, |word, bit| word.live |= bit),
        }
        Some(address)
    }

    /// Takes a block that is pinned for a record of the journal. Returns whether it was one.
    pub fn claim(&mut self, address: u64) -> bool {
        let is_unused = self.word(group(address)).stale() & bit(address) != 0;
        if is_unused {
            self.change(address, |word, bit| word.live |= bit);
        }
        is_unused
    }

    /// Keeps a block as it is until the next commit, even if it is released.
    pub fn pin(&mut self, address: u64) {
        self.change(address, |word, bit| word.pinned |= bit);
    }

    /// Returns whether the block was in use.
    pub fn release(&mut self, address: u64) -> bool {
        let word = self.word(group(address));
        if address < COPIES || (word.live | word.own) & bit(address) == 0 {
            return false;
        }
        self.change(address, |word, bit| {
            (word.live, word.own) = (word.live & !bit, word.own & !bit);
        });
        true
    }

    /// How long the stored map must be, and what to write at which offsets in it.
    pub fn changes(&self) -> (u64, Vec<(u64, [u8; 8])>) {
        let count = self.words.iter().rposition(|word| word.live != 0).map_or(0, |last| last + 1);
        let change = |&index: &usize| (index as u64 * 8, self.words[index].live.to_le_bytes());
        (count as u64 * 8, self.touched.range(..count).map(change).collect())
    }

    /// Frees the blocks that a new commit does not use, and pins the others.
    pub fn settle(&mut self) {
        for index in mem::take(&mut self.touched) {
            self.update(index, |word| word.pinned = word.live | word.own);
        }
    }

    /// Gives up the storage that is easy to return, but not that of the lowest `kept` spare blocks.
    pub fn shrink(&mut self, kept: u64) -> Option<Surplus> {
        let mut spare = (self.words.iter().zip(0..).skip(self.first_spare))
            .filter(|(word, _)| has_spare(word))
            .flat_map(|(word, index)| {
                (index * GROUP..(index + 1) * GROUP).filter(|&at| word.spare() & bit(at) != 0)
            });
        let floor = spare.nth(kept as usize)?;
        let end = self.end().max(floor);
        let mut holes: Vec<Range<u64>> = Vec::new();
        for index in group(floor)..self.words.len() {
            let (word, start) = (self.words[index], index as u64 * GROUP);
            if start + GROUP > end {
                let below_end = if start < end { bit(end) - 1 } else { 0 };
                self.update(index, |word| word.backed &= below_end);
            } else if start >= floor && word.taken() == 0 && word.backed != 0 {
                self.update(index, |word| word.backed = 0);
                match holes.last_mut() {
                    Some(hole) if hole.end == start => hole.end += GROUP,
                    _ => holes.push(start..start + GROUP),
                }
            }
        }
        self.words.truncate(end.div_ceil(GROUP) as usize);
        self.first_unbacked = self.first_unbacked.min(group(floor));
        Some(Surplus { end, holes })
    }

    fn word(&self, index: usize) -> Word {
        self.words.get(index).copied().unwrap_or_default()
    }

    /// Changes the use of a block, which has storage.
    fn change(&mut self, address: u64, change: impl FnOnce(&mut Word, u64)) {
        self.touched.insert(group(address));
        self.update(group(address), |word| {
            word.backed |= bit(address);
            change(word, bit(address));
        });
    }

    /// Changes a word, and keeps the counts true.
    fn update(&mut self, index: usize, change: impl FnOnce(&mut Word)) {
        if index >= self.words.len() {
            self.words.resize(index + 1, Word::default());
        }
        let (word, count) = (&mut self.words[index], |bits: u64| u64::from(bits.count_ones()));
        let old = *word;
        change(word);
        self.spare = self.spare + count(word.spare()) - count(old.spare());
        self.stale = self.stale + count(word.stale()) - count(old.stale());
        if has_spare(word) {
            self.first_spare = self.first_spare.min(index);
        }
    }
}

fn has_spare(word: &Word) -> bool {
    word.spare() != 0
}

fn group(address: u64) -> usize {
    (address / GROUP) as usize
}

fn bit(address: u64) -> u64 {
    1 << (address % GROUP)
}

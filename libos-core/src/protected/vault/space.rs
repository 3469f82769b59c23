//! Which blocks of a store are in use.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use super::head::COPIES;

const BITS: u64 = u64::BITS as u64;

/// A bit for each of 64 blocks.
#[derive(Clone, Copy, Default)]
struct Word {
    /// In use now. This is what the stored map holds.
    live: u64,
    /// In use by the stored map, which would otherwise change by being written.
    own: u64,
    /// In use by the last commit, and so not to be overwritten before the next.
    committed: u64,
}

impl Word {
    fn taken(&self) -> u64 {
        self.live | self.own | self.committed
    }
}

#[derive(Default)]
pub struct Space {
    words: Vec<Word>,
    /// The words that have changed since the last commit.
    touched: BTreeSet<usize>,
    /// The address at which the search for an unused block starts.
    next: u64,
    floor: u64,
    /// The blocks that are taken now are the stored map's.
    pub storing_map: bool,
}

impl Space {
    /// From the stored `map`, and the addresses of its `own` blocks.
    pub fn new(map: &[u8], own: Vec<u64>) -> Self {
        let live = map.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let words = live.map(|live| Word { live, ..Word::default() }).collect();
        let mut space = Self { words, ..Self::default() };
        space.word(0).live |= (1 << COPIES) - 1;
        own.into_iter().for_each(|address| space.word(address).own |= bit(address));
        space.words.iter_mut().for_each(|word| word.committed = word.taken());
        space
    }

    fn word(&mut self, address: u64) -> &mut Word {
        let index = (address / BITS) as usize;
        if index >= self.words.len() {
            self.words.resize(index + 1, Word::default());
        }
        &mut self.words[index]
    }

    /// The address after the last block that may not be overwritten.
    pub fn end(&self) -> u64 {
        let last = self.words.iter().rposition(|word| word.taken() != 0);
        last.map_or(0, |at| at as u64 * BITS + u64::from(self.words[at].taken().ilog2()) + 1)
    }

    #[cfg(test)]
    pub fn live_blocks(&self) -> u32 {
        self.words.iter().map(|word| word.live.count_ones()).sum()
    }

    /// Takes the lowest unused block.
    pub fn take(&mut self) -> u64 {
        let mut address = self.next.max(self.floor);
        loop {
            let run = (self.word(address).taken() >> (address % BITS)).trailing_ones();
            if run == 0 {
                break;
            }
            address += u64::from(run);
        }
        let storing_map = self.storing_map;
        let word = self.word(address);
        *(if storing_map { &mut word.own } else { &mut word.live }) |= bit(address);
        self.touched.insert((address / BITS) as usize);
        self.next = address + 1;
        address
    }

    /// Returns whether the block was in use.
    pub fn release(&mut self, address: u64) -> bool {
        let (index, bit) = ((address / BITS) as usize, bit(address));
        let word = self.words.get_mut(index).filter(|_| address >= COPIES);
        let Some(word) = word.filter(|word| (word.live | word.own) & bit != 0) else {
            return false;
        };
        (word.live, word.own) = (word.live & !bit, word.own & !bit);
        if word.committed & bit == 0 {
            self.next = self.next.min(address);
        }
        self.touched.insert(index);
        true
    }

    /// Keeps the blocks before `address` from being taken.
    pub fn set_floor(&mut self, address: u64) {
        (self.floor, self.next) = (address, 0);
    }

    /// How long the stored map must be, and what to write at which offsets in it.
    pub fn changes(&self) -> (u64, Vec<(u64, [u8; 8])>) {
        let count = self.words.iter().rposition(|word| word.live != 0).map_or(0, |last| last + 1);
        let change = |&index: &usize| (index as u64 * 8, self.words[index].live.to_le_bytes());
        (count as u64 * 8, self.touched.range(..count).map(change).collect())
    }

    /// Follows a commit. Returns the long runs of addresses that it has left unused.
    pub fn settle(&mut self) -> Vec<Range<u64>> {
        let mut emptied: Vec<Range<u64>> = Vec::new();
        for index in mem::take(&mut self.touched) {
            let (word, start) = (&mut self.words[index], index as u64 * BITS);
            word.committed = word.live | word.own;
            match emptied.last_mut() {
                _ if word.committed != 0 => {}
                Some(run) if run.end == start => run.end += BITS,
                _ => emptied.push(start..start + BITS),
            }
        }
        self.words.truncate(self.end().div_ceil(BITS) as usize);
        self.next = 0;
        emptied
    }
}

fn bit(address: u64) -> u64 {
    1 << (address % BITS)
}

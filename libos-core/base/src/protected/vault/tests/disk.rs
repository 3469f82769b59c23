//! A host file in memory, which remembers all that was done to it.

extern crate std;

use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use std::sync::{Mutex, MutexGuard};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::protected::vault::{Host, Key, Store, blank};
use crate::protected::{BLOCK, ReadAt, verify};

pub const KEY: Key = Key([7; 32]);

pub fn seeded(seed: u8) -> TestRng {
    TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])
}

#[derive(Clone)]
pub enum Event {
    Write(u64, Vec<u8>),
    Lengthen(u64),
    Shorten(u64),
    Sync,
}

impl Event {
    pub fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(offset, new) => {
                let range = *offset as usize..*offset as usize + new.len();
                bytes.resize(bytes.len().max(range.end), 0);
                bytes[range].copy_from_slice(new);
            }
            Self::Lengthen(length) => bytes.resize(bytes.len().max(*length as usize), 0),
            Self::Shorten(length) => bytes.truncate(*length as usize),
            Self::Sync => {}
        }
    }
}

pub struct Platter {
    pub bytes: Vec<u8>,
    pub events: Vec<Event>,
    /// The addresses that have storage behind them, and the most that may.
    pub backed: BTreeSet<u64>,
    pub capacity: usize,
    /// How many writes and syncs succeed before one fails.
    pub fails_after: Option<usize>,
    /// The addresses that cannot be read.
    pub unreadable: BTreeSet<u64>,
    /// Whether it can set storage aside.
    pub reserves: bool,
    pub random: TestRng,
}

impl Platter {
    fn record(&mut self, event: Event) -> Result {
        let fails = self.fails_after == Some(0);
        self.fails_after = self.fails_after.and_then(|count| count.checked_sub(1));
        event.apply(&mut self.bytes);
        self.events.push(event);
        if fails { Err(Errno::IO) } else { Ok(()) }
    }

    fn back(&mut self, range: Range<u64>) -> Result {
        let addresses = range.start / BLOCK..range.end.div_ceil(BLOCK);
        let new: Vec<_> = addresses.filter(|address| !self.backed.contains(address)).collect();
        if self.backed.len() + new.len() > self.capacity {
            return Err(Errno::NOSPC);
        }
        self.backed.extend(new);
        Ok(())
    }
}

/// A clone is the same disk.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Platter>>);

impl Disk {
    pub fn blank() -> Self {
        Self::with(blank())
    }

    pub fn with(bytes: Vec<u8>) -> Self {
        let backed = (0..bytes.len() as u64 / BLOCK).collect();
        let (events, capacity, random) = (Vec::new(), usize::MAX, seeded(0));
        let (fails_after, unreadable, reserves) = (None, BTreeSet::new(), true);
        let platter =
            Platter { bytes, events, backed, capacity, fails_after, unreadable, reserves, random };
        Self(Arc::new(Mutex::new(platter)))
    }

    pub fn platter(&self) -> MutexGuard<'_, Platter> {
        self.0.lock().unwrap()
    }

    /// Lets something else take all the storage that is free.
    pub fn fill(&self) {
        let mut platter = self.platter();
        platter.capacity = platter.backed.len();
    }

    /// Another disk in the same state, as a kill would leave this one.
    pub fn copy(&self) -> Self {
        let (platter, copy) = (self.platter(), Self::blank());
        let mut new = copy.platter();
        (new.bytes, new.backed) = (platter.bytes.clone(), platter.backed.clone());
        (new.capacity, new.reserves, new.random) = (platter.capacity, platter.reserves, seeded(99));
        drop(new);
        copy
    }

    pub fn open(&self) -> Result<Store> {
        Store::open(Box::new(self.clone()), &KEY)
    }
}

impl ReadAt for Disk {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        let platter = self.platter();
        let mut addresses = offset / BLOCK..(offset + into.len() as u64).div_ceil(BLOCK);
        verify(!addresses.any(|address| platter.unreadable.contains(&address)))?;
        platter.bytes.read_exact_at(into, offset)
    }
}

impl Host for Disk {
    fn length(&self) -> Result<u64> {
        Ok(self.platter().bytes.len() as u64)
    }

    fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> Result {
        self.platter().back(offset..offset + bytes.len() as u64)?;
        self.platter().record(Event::Write(offset, bytes.into()))
    }

    fn sync(&mut self) -> Result {
        self.platter().record(Event::Sync)
    }

    fn reserve(&mut self, range: Range<u64>) -> Result {
        let mut platter = self.platter();
        if !platter.reserves {
            return Err(Errno::OPNOTSUPP);
        }
        platter.back(range.clone()).and_then(|()| platter.record(Event::Lengthen(range.end)))
    }

    fn discard(&mut self, range: Range<u64>) -> Result {
        let mut platter = self.platter();
        platter.backed.retain(|address| !range.contains(&(address * BLOCK)));
        platter
            .record(Event::Write(range.start, alloc::vec![0; (range.end - range.start) as usize]))
    }

    fn shorten(&mut self, length: u64) -> Result {
        let mut platter = self.platter();
        platter.backed.split_off(&(length / BLOCK));
        platter.record(Event::Shorten(length))
    }

    fn random(&mut self, into: &mut [u8]) {
        self.platter().random.fill_bytes(into);
    }

    fn now(&self) -> Timespec {
        Timespec::default()
    }
}

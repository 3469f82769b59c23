//! The enclave that holds an address space's pages.
//!
//! Nothing here fails. The memory of a satellite that has gone reads as zeros, and its threads are
//! killed when they next try to run.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use libos_core::abi::memory::PAGE_SIZE;
use zerocopy::FromBytes;

use crate::sgx::guest::{self, Standstill};
use crate::sgx::link::{Command, Lease, MAX_DATA};

pub enum Home {
    Root,
    Satellite(Lease),
}

impl Home {
    pub fn read(&self, address: u64, into: &mut [u8]) {
        let Self::Satellite(Lease(link)) = self else { return guest::read(address, into) };
        for (address, part) in (address..).step_by(MAX_DATA).zip(into.chunks_mut(MAX_DATA)) {
            match link.ask(Command::Read { address, length: part.len() }, &[]) {
                Some((_, bytes)) => part.copy_from_slice(&bytes),
                None => part.fill(0),
            }
        }
    }

    pub fn write(&self, address: u64, from: &[u8]) {
        let Self::Satellite(Lease(link)) = self else { return guest::write(address, from) };
        for (address, part) in (address..).step_by(MAX_DATA).zip(from.chunks(MAX_DATA)) {
            link.tell(Command::Write { address }, part);
        }
    }

    pub fn clear(&self, pages: Range<u64>) {
        match self {
            _ if pages.is_empty() => {}
            Self::Root => guest::clear(pages),
            Self::Satellite(Lease(link)) => link.tell(Command::Clear(pages), &[]),
        }
    }

    /// The ranges do not overlap.
    pub fn duplicate(&self, from: Range<u64>, to: u64) {
        match self {
            Self::Root => guest::duplicate(from, to),
            Self::Satellite(Lease(link)) => link.tell(Command::Duplicate { from, to }, &[]),
        }
    }

    pub fn compare_exchange(&self, address: u64, expected: u32, new: u32) -> u32 {
        let Self::Satellite(Lease(link)) = self else {
            return guest::compare_exchange(address, expected, new);
        };
        let answer = link.ask(Command::Exchange { address, expected, new }, &[]);
        answer.and_then(|(_, word)| u32::read_from_bytes(&word).ok()).unwrap_or(expected)
    }

    /// Does `work` while none of the space's guest code runs. The caller holds the space's lock.
    pub fn at_standstill<T>(&self, work: impl FnOnce() -> T) -> T {
        let Self::Satellite(Lease(link)) = self else {
            let _standstill = Standstill::begin();
            return work();
        };
        link.tell(Command::Standstill(true), &[]);
        let outcome = work();
        link.tell(Command::Standstill(false), &[]);
        outcome
    }

    /// Gives `other` the same contents at `pages`. Only pages that hold something travel.
    pub fn copy_to(&self, other: &Self, pages: Range<u64>) {
        const SURVEYED: u64 = MAX_DATA as u64 * PAGE_SIZE;
        let mut buffer = vec![0; MAX_DATA];
        for mut start in pages.clone().step_by(SURVEYED as usize) {
            for run in self.survey(start..pages.end.min(start + SURVEYED)).chunk_by(u8::eq) {
                let end = start + run.len() as u64 * PAGE_SIZE;
                if run[0] == 0 {
                    other.clear(start..end);
                } else {
                    for address in (start..end).step_by(MAX_DATA) {
                        let part = &mut buffer[..MAX_DATA.min((end - address) as usize)];
                        self.read(address, part);
                        other.write(address, part);
                    }
                }
                start = end;
            }
        }
    }

    fn survey(&self, pages: Range<u64>) -> Vec<u8> {
        let Self::Satellite(Lease(link)) = self else { return guest::survey(pages) };
        let count = ((pages.end - pages.start) / PAGE_SIZE) as usize;
        link.ask(Command::Survey(pages), &[]).map_or_else(|| vec![0; count], |(_, used)| used)
    }
}

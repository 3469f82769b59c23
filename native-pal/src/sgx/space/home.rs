//! The enclave that holds an address space's pages.
//!
//! The host can take a child enclave away at any moment. Its memory then cannot be read, so that
//! nothing is ever taken for its contents. Writes to it are lost, and its threads are killed when
//! they next try to run.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use libos_base::abi::memory::PAGE_SIZE;
use libos_base::abi::{Errno, Result};
use zerocopy::FromBytes;

use crate::sgx::guest::{self, Freezer};
use crate::sgx::link::{Command, Lease, Link, MAX_DATA};
use crate::sgx::processor::GuestContext;

pub enum Home {
    Root,
    ChildEnclave(Lease),
}

/// The data that answers `command`.
fn fetch(link: &Link, command: Command) -> Result<Vec<u8>> {
    link.ask(command, &[]).map(|(_, data)| data).ok_or(Errno::FAULT)
}

impl Home {
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result {
        let Self::ChildEnclave(Lease(link)) = self else {
            guest::read(address, into);
            return Ok(());
        };
        let remote_thread = GuestContext::find().and_then(|own| own.remote_thread.as_ref());
        if remote_thread.is_some_and(|remote_thread| remote_thread.recall(link, address, into)) {
            return Ok(());
        }
        for (address, part) in (address..).step_by(MAX_DATA).zip(into.chunks_mut(MAX_DATA)) {
            part.copy_from_slice(&fetch(link, Command::Read { address, length: part.len() })?);
        }
        Ok(())
    }

    pub fn write(&self, address: u64, from: &[u8]) {
        let Self::ChildEnclave(Lease(link)) = self else { return guest::write(address, from) };
        for (address, part) in (address..).step_by(MAX_DATA).zip(from.chunks(MAX_DATA)) {
            link.tell(Command::Write { address }, part);
        }
    }

    /// Sees to it that what is read from now on is newer than anything that has been read.
    pub fn forget_prefetches(&self) {
        if let Self::ChildEnclave(Lease(link)) = self {
            link.invalidate_prefetches();
        }
    }

    pub fn clear(&self, pages: Range<u64>) {
        match self {
            _ if pages.is_empty() => {}
            Self::Root => guest::clear(pages),
            Self::ChildEnclave(Lease(link)) => link.tell(Command::Clear(pages), &[]),
        }
    }

    /// The ranges do not overlap.
    pub fn duplicate(&self, from: Range<u64>, to: u64) {
        match self {
            Self::Root => guest::duplicate(from, to),
            Self::ChildEnclave(Lease(link)) => link.tell(Command::Duplicate { from, to }, &[]),
        }
    }

    pub fn compare_exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        let Self::ChildEnclave(Lease(link)) = self else {
            return Ok(guest::compare_exchange(address, expected, new));
        };
        let word = fetch(link, Command::Exchange { address, expected, new })?;
        u32::read_from_bytes(&word).or(Err(Errno::FAULT))
    }

    /// Does `work` while none of the space's guest code runs. The caller holds the space's lock.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> T) -> T {
        let Self::ChildEnclave(Lease(link)) = self else {
            let _freezer = Freezer::begin();
            return work();
        };
        link.tell(Command::Freezer(true), &[]);
        let outcome = work();
        link.tell(Command::Freezer(false), &[]);
        outcome
    }

    /// Gives `other` the same contents at `pages`. Only pages that hold something travel.
    pub fn copy_to(&self, other: &Self, pages: Range<u64>) -> Result {
        const SURVEYED: u64 = MAX_DATA as u64 * PAGE_SIZE;
        let mut buffer = vec![0; MAX_DATA];
        for mut start in pages.clone().step_by(SURVEYED as usize) {
            for run in self.survey(start..pages.end.min(start + SURVEYED))?.chunk_by(u8::eq) {
                let end = start + run.len() as u64 * PAGE_SIZE;
                if run[0] == 0 {
                    other.clear(start..end);
                } else {
                    for address in (start..end).step_by(MAX_DATA) {
                        let part = &mut buffer[..MAX_DATA.min((end - address) as usize)];
                        self.read(address, part)?;
                        other.write(address, part);
                    }
                }
                start = end;
            }
        }
        Ok(())
    }

    fn survey(&self, pages: Range<u64>) -> Result<Vec<u8>> {
        match self {
            Self::Root => Ok(guest::survey(pages)),
            Self::ChildEnclave(Lease(link)) => fetch(link, Command::Survey(pages)),
        }
    }
}

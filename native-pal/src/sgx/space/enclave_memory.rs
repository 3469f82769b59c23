//! Access to an address space's pages: direct in the root enclave, and by RPC in a child enclave.
//!
//! The host can take a child enclave away at any moment. Its memory then cannot be read, so that no
//! made-up bytes pass for its contents. Writes to it are lost, and its threads are killed when they
//! next try to run.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;

use libos_base::abi::memory::PAGE_SIZE;
use libos_base::abi::{Errno, Result};
use zerocopy::FromBytes;

use crate::sgx::guest::{self, Freezer};
use crate::sgx::processor::GuestContext;
use crate::sgx::rpc::{Command, Lease, MAX_DATA, RpcClient};

pub enum EnclaveMemory {
    Root,
    ChildEnclave(Lease),
}

/// The data that answers `command`.
fn fetch(rpc: &RpcClient, command: Command) -> Result<Vec<u8>> {
    rpc.call(command, &[]).map(|(_, data)| data).ok_or(Errno::FAULT)
}

impl EnclaveMemory {
    pub fn read(&self, address: u64, into: &mut [u8]) -> Result {
        let Self::ChildEnclave(Lease(rpc)) = self else {
            guest::read(address, into);
            return Ok(());
        };
        let remote_thread = GuestContext::find().and_then(|own| own.remote_thread.as_ref());
        if remote_thread
            .is_some_and(|remote_thread| remote_thread.read_prefetched(rpc, address, into))
        {
            return Ok(());
        }
        for (address, part) in (address..).step_by(MAX_DATA).zip(into.chunks_mut(MAX_DATA)) {
            part.copy_from_slice(&fetch(rpc, Command::Read { address, length: part.len() })?);
        }
        Ok(())
    }

    pub fn write(&self, address: u64, from: &[u8]) {
        let Self::ChildEnclave(Lease(rpc)) = self else { return guest::write(address, from) };
        for (address, part) in (address..).step_by(MAX_DATA).zip(from.chunks(MAX_DATA)) {
            rpc.post(Command::Write { address }, part);
        }
    }

    /// Invalidates every prefetch, so that later reads see the pages as they are now.
    pub fn forget_prefetches(&self) {
        if let Self::ChildEnclave(Lease(rpc)) = self {
            rpc.invalidate_prefetches();
        }
    }

    pub fn clear(&self, pages: Range<u64>) {
        match self {
            _ if pages.is_empty() => {}
            Self::Root => guest::clear(pages),
            Self::ChildEnclave(Lease(rpc)) => rpc.post(Command::Clear(pages), &[]),
        }
    }

    /// The ranges do not overlap.
    pub fn duplicate(&self, from: Range<u64>, to: u64) {
        match self {
            Self::Root => guest::duplicate(from, to),
            Self::ChildEnclave(Lease(rpc)) => rpc.post(Command::Duplicate { from, to }, &[]),
        }
    }

    pub fn compare_exchange(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        let Self::ChildEnclave(Lease(rpc)) = self else {
            return Ok(guest::compare_exchange(address, expected, new));
        };
        let word = fetch(rpc, Command::Exchange { address, expected, new })?;
        u32::read_from_bytes(&word).or(Err(Errno::FAULT))
    }

    /// Does `work` while none of the space's guest code runs. The caller holds `Space::map`.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> T) -> T {
        let Self::ChildEnclave(Lease(rpc)) = self else {
            let _freezer = Freezer::begin();
            return work();
        };
        rpc.post(Command::Freeze(true), &[]);
        let outcome = work();
        rpc.post(Command::Freeze(false), &[]);
        outcome
    }

    /// Gives `other` the same contents at `pages`. Only pages that hold something travel.
    pub fn copy_to(&self, other: &Self, pages: Range<u64>) -> Result {
        const SCAN_SIZE: u64 = MAX_DATA as u64 * PAGE_SIZE;
        let mut buffer = vec![0; MAX_DATA];
        for mut start in pages.clone().step_by(SCAN_SIZE as usize) {
            for run in self.scan_pages(start..pages.end.min(start + SCAN_SIZE))?.chunk_by(u8::eq) {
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

    fn scan_pages(&self, pages: Range<u64>) -> Result<Vec<u8>> {
        match self {
            Self::Root => Ok(guest::scan_pages(pages)),
            Self::ChildEnclave(Lease(rpc)) => fetch(rpc, Command::ScanPages(pages)),
        }
    }
}

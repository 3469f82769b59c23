//! `MAP_SHARED` by diffing and merging, as in software distributed shared memory. Enclaves share no
//! memory, so each has a copy, which is merged with the object.
//!
//! A merge compares the copy with how it was after the last one. Bytes that the guest has changed
//! go to the object, and then bytes in which the object differs come back. So writes to different
//! bytes never undo each other. It is [taking turns](super::turns) that makes instructions atomic.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;

use libos_base::abi::Result;
use libos_base::abi::memory::PAGE_SIZE;

use super::enclave_memory::EnclaveMemory;
use super::files::WRITERS;
use super::rmap;
use super::vma::{Sharing, VmaFile};
use crate::sgx::ocall;
use crate::sgx::rpc::MAX_DATA;

/// A mapping up to this size is merged at every system call, and whenever its thread is preempted.
pub const SMALL: u64 = 64 << 10;

const PAGE: usize = PAGE_SIZE as usize;

/// The pages of shared mappings as they were after their last merges, by address. One that is
/// absent was all zeros.
#[derive(Clone, Default)]
pub struct Baselines(BTreeMap<u64, Box<[u8]>>);

impl Baselines {
    fn get(&self, pages: Range<u64>) -> Vec<u8> {
        let mut bytes = vec![0; (pages.end - pages.start) as usize];
        for (address, page) in self.0.range(pages.clone()) {
            bytes[(address - pages.start) as usize..][..PAGE].copy_from_slice(page);
        }
        bytes
    }

    /// `bytes` are whole pages.
    pub fn set(&mut self, start: u64, bytes: &[u8]) {
        for (address, page) in (start..).step_by(PAGE).zip(bytes.chunks(PAGE)) {
            match page == [0; PAGE] {
                true => self.0.remove(&address),
                false => self.0.insert(address, page.into()),
            };
        }
    }

    /// Moves those of `pages` to start at `to`, or else forgets them.
    pub fn shift(&mut self, pages: Range<u64>, to: Option<u64>) {
        let taken: Vec<_> = self.0.extract_if(pages.clone(), |_, _| true).collect();
        if let Some(to) = to {
            self.0.extend(taken.into_iter().map(|(at, page)| (at - pages.start + to, page)));
        }
    }

    /// Merges whole `pages` of a shared mapping. Without `sharing.writable` it only takes in.
    pub fn merge(
        &mut self,
        memory: &EnclaveMemory,
        pages: Range<u64>,
        file: &VmaFile,
        sharing: Sharing,
    ) -> Result {
        let is_stale = file.object.version() != sharing.seen;
        if !is_stale && !sharing.writable {
            return Ok(());
        }
        for start in pages.clone().step_by(MAX_DATA) {
            let part = start..pages.end.min(start + MAX_DATA as u64);
            let before = self.get(part);
            let mut mine = before.clone();
            if sharing.writable {
                memory.read(start, &mut mine)?;
            }
            if is_stale || mine != before {
                let merged = exchange(memory, file, start, &before, &mine)?;
                for run in differences(&mine, &merged) {
                    memory.write(start + run.start as u64, &merged[run]);
                }
                self.set(start, &merged);
                memory.forget_prefetches();
            }
        }
        Ok(())
    }
}

/// Puts in the object what has changed from `before` to `mine`, and returns all that it then holds.
fn exchange(
    memory: &EnclaveMemory,
    file: &VmaFile,
    address: u64,
    before: &[u8],
    mine: &[u8],
) -> Result<Vec<u8>> {
    let offset = address.wrapping_add(file.shift);
    let inode = file.object.inode();
    let _merging = inode.merging.lock();
    let mut merged = ocall::read_file(&file.object, offset, mine.len())?;
    let changes: Vec<_> = differences(&before[..merged.len()], &mine[..merged.len()]).collect();
    changes.iter().for_each(|run| merged[run.clone()].copy_from_slice(&mine[run.clone()]));
    if let Some((first, last)) = changes.first().zip(changes.last()) {
        let all = first.start..last.end;
        let write = |run: &Range<usize>| {
            ocall::write_file(&file.object, offset + run.start as u64, &merged[run.clone()])
        };
        // One write for all would undo whatever a `write` has just put in between.
        let written = if WRITERS.load(SeqCst) == 0 {
            write(&all)
        } else {
            changes.iter().try_for_each(write)
        };
        let offsets = offset + all.start as u64..offset + all.end as u64;
        rmap::invalidate(&inode, offsets, Some((memory, file.shift)));
        written?;
    }
    // Past the object's end there are zeros.
    merged.resize(mine.len(), 0);
    Ok(merged)
}

/// The runs of bytes in which two slices of one length differ.
fn differences<'a>(old: &'a [u8], new: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    /// Pieces of this length that are alike are passed over at once.
    const STRIDE: usize = 256;
    let mut next = 0;
    core::iter::from_fn(move || {
        let pieces = old[next..].chunks(STRIDE).zip(new[next..].chunks(STRIDE));
        next += STRIDE * pieces.take_while(|(old, new)| old == new).count();
        let start = (next..old.len()).find(|&at| old[at] != new[at])?;
        next = (start..old.len()).find(|&at| old[at] == new[at]).unwrap_or(old.len());
        Some(start..next)
    })
}

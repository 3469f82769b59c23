//! Reading the pages of an address space whose threads are frozen.

use alloc::vec::Vec;
use core::ops::Range;

use super::super::rewrite::Patch;
use crate::abi::Result;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::checkpoint::CHUNK;
use crate::guest::Ptr;
use crate::pal::machine;
use crate::process::{Task, Thread};

const PAGE: usize = PAGE_SIZE as usize;
/// How many pages the host is asked about at a time.
const WINDOW: usize = 4096;

/// One VMA to read, through a `thread` that runs in its space.
pub struct Scan<'a> {
    pub task: &'a Task,
    pub thread: &'a Thread,
    pub protection: Protection,
    /// Whether the pages that are not in memory can be passed over.
    pub only_resident: bool,
    /// The space's rewritten call sites, which are read as they were.
    pub patches: &'a [(u64, Patch)],
}

/// What one item of task work brings back.
struct Batch {
    addresses: Vec<u64>,
    bytes: Vec<u8>,
    /// Where the next is to start.
    next: u64,
}

impl Scan<'_> {
    /// Shows `visit` each page of `range` with its address, but for those past the end of a file.
    pub fn pages(
        &self,
        mut range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result,
    ) -> Result {
        let &Self { protection, only_resident, .. } = self;
        let patches = self.patches.iter().filter(|(address, _)| range.contains(address));
        let patches: Vec<_> = patches.copied().collect();
        while !range.is_empty() {
            let (rest, patches) = (range.clone(), patches.clone());
            let task_work =
                move || readably(rest, protection, |it| gather(it, only_resident, &patches));
            let Batch { addresses, bytes, next } =
                self.task.run_task_work(self.thread, task_work)??;
            addresses.iter().zip(bytes.chunks(PAGE)).try_for_each(|(&at, page)| visit(at, page))?;
            range.start = next;
        }
        Ok(())
    }
}

fn readably(
    range: Range<u64>,
    protection: Protection,
    read: impl FnOnce(Range<u64>) -> Result<Batch>,
) -> Result<Batch> {
    if protection.contains(Protection::READ) {
        return read(range);
    }
    machine().protect(range.clone(), protection | Protection::READ)?;
    let batch = read(range.clone());
    machine().protect(range, protection).and(batch)
}

fn gather(range: Range<u64>, only_resident: bool, patches: &[(u64, Patch)]) -> Result<Batch> {
    let is_in_place = |(address, patch): &&(u64, Patch)| {
        let mut found = [0; _];
        Ptr::new(*address).read_into(&mut found).is_ok() && found == patch.jump
    };
    let patches: Vec<_> = patches.iter().filter(is_in_place).collect();
    let mut batch = Batch { addresses: Vec::new(), bytes: Vec::new(), next: range.end };
    let (mut resident, mut page) = ([1; WINDOW], [0; PAGE]);
    for start in range.clone().step_by(WINDOW * PAGE) {
        let resident = &mut resident[..WINDOW.min((range.end - start) as usize / PAGE)];
        if only_resident {
            machine().residency(start, resident)?;
        }
        let wanted = (start..).step_by(PAGE).zip(&*resident).filter(|(_, state)| *state & 1 != 0);
        for (address, _) in wanted {
            if batch.bytes.len() >= CHUNK {
                return Ok(Batch { next: address, ..batch });
            }
            if Ptr::new(address).read_into(&mut page).is_ok() {
                for (at, byte) in patches.iter().flat_map(|(at, patch)| (*at..).zip(patch.original))
                {
                    page.get_mut(at.wrapping_sub(address) as usize)
                        .into_iter()
                        .for_each(|it| *it = byte);
                }
                batch.addresses.push(address);
                batch.bytes.extend_from_slice(&page);
            }
        }
    }
    Ok(batch)
}

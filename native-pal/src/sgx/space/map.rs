//! `mmap`, `mprotect` and `mremap` without paging: the pages are always there, so mapping one means
//! filling it.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use clathra_protocol::enclave::MAX_PAYLOAD;
use libos_base::abi::memory::{PAGE_SIZE, Protection, page_down};
use libos_base::abi::{Errno, Result};
use libos_base::pal::Span;
use libos_core::sync::Mutex;

use super::Accounting;
use super::enclave_memory::EnclaveMemory;
use super::rmap::{self, Window};
use super::shared::{Baselines, SMALL};
use super::vma::{Sharing, Vma, VmaFile, Vmas};
use crate::sgx::ocall;

pub struct Map {
    pub memory: Arc<EnclaveMemory>,
    pub vmas: Vmas,
    /// The shared VMAs, as the reverse map has them.
    pub windows: Arc<[Window]>,
    baselines: Baselines,
    accounting: Arc<Accounting>,
    this: Weak<Mutex<Self>>,
}

/// Which way a merge is wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Merge {
    /// Only what others are known to have changed.
    In,
    /// As `In`, even if the object is not known to have changed.
    Refresh,
    /// Only where the guest has changed something.
    Out,
    Both,
    /// Both, even if the object is not known to have changed, as a host file may have.
    Thorough,
}

impl Map {
    pub fn new(memory: Arc<EnclaveMemory>, accounting: Arc<Accounting>) -> Arc<Mutex<Self>> {
        let (vmas, windows, baselines) = Default::default();
        Arc::new_cyclic(|this| {
            Mutex::new(Self { memory, vmas, windows, baselines, accounting, this: this.clone() })
        })
    }

    /// Comes after a change to the VMAs.
    fn update_windows(&mut self) {
        let window = |(pages, vma): (Range<u64>, &Vma)| {
            Some(vma.file.as_ref()?.window(pages, vma.protection))
        };
        let windows: Vec<_> = self.vmas.shared().filter_map(window).collect();
        let is_same = |(a, b): (&Window, &Window)| {
            (&a.pages, a.shift, a.protection) == (&b.pages, b.shift, b.protection) && a.meets(b)
        };
        if windows.len() != self.windows.len() || !windows.iter().zip(&*self.windows).all(is_same) {
            rmap::update(&self.memory, &self.this, &self.windows, &windows);
            self.windows = windows.into();
        }
    }

    /// Replaces whatever is at `pages`.
    pub fn place(
        &mut self,
        pages: Range<u64>,
        protection: Protection,
        file: Option<VmaFile>,
    ) -> Result {
        self.remove(pages.clone());
        let vma = Vma { end: pages.end, protection: Protection::empty(), filled: false, file };
        self.vmas.insert(pages.start, vma);
        self.protect(pages.clone(), protection).inspect_err(|_| self.remove(pages))
    }

    pub fn remove(&mut self, pages: Range<u64>) {
        // As on Linux, only `msync` can tell of a write that fails.
        let _ = self.merge(pages.clone(), Merge::Out);
        self.baselines.shift(pages.clone(), None);
        for (start, vma) in self.vmas.remove(pages).iter().filter(|(_, vma)| vma.filled) {
            self.accounting.bytes.fetch_sub(vma.end - start, Relaxed);
        }
        self.update_windows();
    }

    pub fn protect(&mut self, pages: Range<u64>, protection: Protection) -> Result {
        self.vmas.isolate(pages.clone());
        // From now on it hears of changes, so none is missed while it is filled.
        self.update_windows();
        let outcome = self.fill_and_protect(pages, protection);
        self.update_windows();
        outcome
    }

    fn fill_and_protect(&mut self, pages: Range<u64>, protection: Protection) -> Result {
        for (part, vma) in self.vmas.touching(pages) {
            if !vma.filled && !protection.is_empty() {
                fill(&self.memory, &mut self.baselines, part.clone(), vma.file.as_mut())?;
                vma.filled = true;
                self.accounting.grow(part.end - part.start);
            }
            vma.protection = protection;
            if let Some(sharing) = vma.file.as_mut().and_then(|file| file.sharing.as_mut()) {
                sharing.writable |= protection.contains(Protection::WRITE);
            }
        }
        Ok(())
    }

    /// Forgets private changes.
    pub fn discard(&mut self, pages: Range<u64>) -> Result {
        let mut private =
            self.vmas.touching(pages).filter(|(_, it)| it.filled && it.sharing().is_none());
        private.try_for_each(|(part, vma)| {
            fill(&self.memory, &mut self.baselines, part, vma.file.as_mut())
        })
    }

    /// Moves what is at `from` to `to`, and continues it to the end of that.
    pub fn remap(&mut self, from: Range<u64>, to: Range<u64>) -> Result {
        let distance = to.start.wrapping_sub(from.start);
        let moved = |mut vma: Vma| {
            vma.file.iter_mut().for_each(|file| file.shift = file.shift.wrapping_sub(distance));
            Vma { end: vma.end.wrapping_add(distance), ..vma }
        };
        self.merge(from.start..from.end.max(from.start + PAGE_SIZE), Merge::Out)?;
        let last =
            self.vmas.find(from.end.saturating_sub(1).max(from.start)).ok_or(Errno::FAULT)?;
        let Vma { protection, file, .. } = moved(last.1.clone());
        if distance != 0 {
            self.remove(to.clone());
            self.baselines.shift(from.clone(), Some(to.start));
            for (start, vma) in self.vmas.remove(from.clone()) {
                if vma.filled {
                    self.memory.duplicate(start..vma.end, start.wrapping_add(distance));
                }
                self.vmas.insert(start.wrapping_add(distance), moved(vma));
            }
        }
        self.update_windows();
        let growth = from.end.wrapping_add(distance)..to.end;
        if growth.is_empty() { Ok(()) } else { self.place(growth, protection, file) }
    }

    /// Merges the shared pages that `range` touches.
    pub fn merge(&mut self, range: Range<u64>, how: Merge) -> Result {
        if !self.vmas.has_shared() || range.is_empty() {
            return Ok(());
        }
        let pages = page_down(range.start)..range.end.next_multiple_of(PAGE_SIZE);
        let first = self.vmas.find(pages.start).map_or(pages.start, |(start, _)| start);
        for (part, vma) in self.vmas.touching(pages.clone()).filter(|(_, vma)| vma.filled) {
            let is_whole =
                part.end == vma.end && (part.start != pages.start || first == part.start);
            let Some(file) = &mut vma.file else { continue };
            let Some(Sharing { writable, seen }) = file.sharing else { continue };
            let version = file.object.version();
            let wanted = Sharing {
                writable: writable && !matches!(how, Merge::In | Merge::Refresh),
                seen: match how {
                    Merge::Refresh | Merge::Thorough => !version,
                    Merge::Out => version,
                    Merge::In | Merge::Both => seen,
                },
            };
            self.baselines.merge(&self.memory, part, file, wanted)?;
            if is_whole && how != Merge::Out {
                file.sharing = Some(Sharing { writable, seen: version });
            }
        }
        Ok(())
    }

    fn small(&self) -> impl Iterator<Item = (Range<u64>, &Vma)> {
        self.vmas.shared().filter(|(pages, _)| pages.end - pages.start <= SMALL)
    }

    /// The small shared mappings that the guest may write to.
    pub fn small_and_writable(&self) -> Vec<Span> {
        let writable = self.small().filter(|(_, vma)| vma.protection.contains(Protection::WRITE));
        writable
            .map(|(pages, _)| Span { address: pages.start, length: pages.end - pages.start })
            .collect()
    }

    /// Merges every small shared mapping. A failure is left for `msync` to tell of.
    pub fn merge_small(&mut self, how: Merge) {
        let small: Vec<_> = self.small().map(|(pages, _)| pages).collect();
        small.into_iter().for_each(|pages| _ = self.merge(pages, how));
    }

    /// Looks for changes that programs outside have made to the host files of large mappings.
    pub fn revalidate(&self) {
        let large = self.windows.iter().filter(|it| it.is_host_file && it.is_large());
        let files = large.filter_map(|it| self.vmas.find(it.pages.start)?.1.file.as_ref());
        files.for_each(|file| rmap::revalidate(&file.object));
    }

    /// Takes in what others have changed, before guest code runs. A failure is left for `msync`.
    pub fn catch_up(&mut self) {
        self.revalidate();
        let windows = self.windows.clone();
        for addresses in rmap::take_stale(&self.memory, &windows) {
            let _ = self.merge(addresses, Merge::Refresh);
        }
        for window in windows.iter().filter(|it| !it.is_large()) {
            let how = if window.is_host_file { Merge::Refresh } else { Merge::In };
            let _ = self.merge(window.pages.clone(), how);
        }
    }

    /// Gives `other`, which is empty, all that this has.
    pub fn copy_to(&self, other: &mut Self) -> Result {
        let mut runs: Vec<Range<u64>> = Vec::new();
        for (start, vma) in self.vmas.iter().filter(|(_, vma)| vma.filled) {
            other.accounting.grow(vma.end - start);
            match runs.last_mut().filter(|run| run.end == start) {
                Some(run) => run.end = vma.end,
                None => runs.push(start..vma.end),
            }
        }
        runs.into_iter().try_for_each(|run| self.memory.copy_to(&other.memory, run))?;
        (other.vmas, other.baselines) = (self.vmas.clone(), self.baselines.clone());
        other.update_windows();
        rmap::inherit_stale(&self.memory, &other.memory);
        Ok(())
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        rmap::update(&self.memory, &self.this, &self.windows, &[]);
    }
}

/// Gives `pages` their first contents. Past the end of a file they are zeros.
fn fill(
    memory: &EnclaveMemory,
    baselines: &mut Baselines,
    pages: Range<u64>,
    file: Option<&mut VmaFile>,
) -> Result {
    let mut next = pages.start;
    if let Some(VmaFile { object, shift, sharing }) = file {
        sharing.iter_mut().for_each(|sharing| sharing.seen = object.version());
        while next < pages.end {
            let length = MAX_PAYLOAD.min((pages.end - next) as usize);
            let mut bytes = ocall::read_file(object, next.wrapping_add(*shift), length)?;
            let is_last = bytes.len() < length;
            bytes.resize(bytes.len().next_multiple_of(PAGE_SIZE as usize), 0);
            match bytes.iter().all(|&byte| byte == 0) {
                true => memory.clear(next..next + bytes.len() as u64),
                false => memory.write(next, &bytes),
            }
            if sharing.is_some() {
                baselines.set(next, &bytes);
            }
            next += bytes.len() as u64;
            if is_last {
                break;
            }
        }
    }
    memory.clear(next..pages.end);
    Ok(())
}

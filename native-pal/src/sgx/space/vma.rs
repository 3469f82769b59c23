//! Virtual memory areas (VMAs), like Linux's `vm_area_struct`: which pages a guest has been given,
//! and what they map. This is only bookkeeping.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use libos_base::abi::memory::Protection;

use super::rmap::Window;
use crate::sgx::handles::Object;

/// A run of pages that are alike.
#[derive(Clone)]
pub struct Vma {
    pub end: u64,
    /// Only the kernel heeds it.
    pub protection: Protection,
    /// Whether its pages have been given their contents, which waits until they may be used.
    pub filled: bool,
    pub file: Option<VmaFile>,
}

/// The object that a VMA maps, and where in it: Linux's `vm_file` and `vm_pgoff`.
#[derive(Clone)]
pub struct VmaFile {
    pub object: Arc<Object>,
    /// What to add to an address, with wrapping, for its offset in the object.
    pub shift: u64,
    pub sharing: Option<Sharing>,
}

#[derive(Clone, Copy)]
pub struct Sharing {
    /// Whether the guest has ever been allowed to write.
    pub writable: bool,
    /// The version of the object that the pages were last brought up to.
    pub seen: u64,
}

impl VmaFile {
    pub fn window(&self, pages: Range<u64>, protection: Protection) -> Window {
        let (inode, is_host_file) = (self.object.inode(), self.object.name().is_ok());
        Window { inode, is_host_file, pages, shift: self.shift, protection }
    }
}

impl Vma {
    pub fn sharing(&self) -> Option<Sharing> {
        self.file.as_ref()?.sharing
    }
}

#[derive(Clone, Default)]
pub struct Vmas {
    by_start: BTreeMap<u64, Vma>,
    /// The starts of those that are shared.
    shared: BTreeSet<u64>,
}

impl Vmas {
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Vma)> {
        self.by_start.iter().map(|(&start, vma)| (start, vma))
    }

    pub fn shared(&self) -> impl Iterator<Item = (Range<u64>, &Vma)> {
        let vmas = self.shared.iter().map(|start| (*start, &self.by_start[start]));
        vmas.map(|(start, vma)| (start..vma.end, vma))
    }

    pub fn has_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<(u64, &Vma)> {
        let (&start, vma) = self.by_start.range(..=address).next_back()?;
        (address < vma.end).then_some((start, vma))
    }

    /// Each VMA that `range` touches, with the part of it that is in `range`.
    pub fn touching(&mut self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &mut Vma)> {
        let first = self.find(range.start).map_or(range.start, |(start, _)| start);
        let vmas = self.by_start.range_mut(first..range.end.max(first));
        vmas.map(move |(&start, vma)| (start.max(range.start)..vma.end.min(range.end), vma))
    }

    /// How many of the `length` bytes at `address` come before the first that is out of bounds.
    pub fn accessible_length(&self, address: u64, length: u64, writing: bool) -> u64 {
        let allows = |vma: &Vma| match writing {
            true => vma.protection.contains(Protection::WRITE),
            false => !vma.protection.is_empty(),
        };
        let (mut next, end) = (address, address.saturating_add(length));
        while next < end
            && let Some((_, vma)) = self.find(next).filter(|(_, vma)| vma.filled && allows(vma))
        {
            next = vma.end;
        }
        next.min(end) - address
    }

    /// Nothing is there yet.
    pub fn insert(&mut self, start: u64, vma: Vma) {
        if vma.sharing().is_some() {
            self.shared.insert(start);
        }
        self.by_start.insert(start, vma);
    }

    /// Makes each VMA lie wholly inside `range`, or wholly outside.
    pub fn isolate(&mut self, range: Range<u64>) {
        for at in [range.start, range.end] {
            let before = self.by_start.range_mut(..at).next_back();
            if let Some((_, vma)) = before.filter(|(_, vma)| at < vma.end) {
                let rest = vma.clone();
                vma.end = at;
                self.insert(at, rest);
            }
        }
    }

    pub fn remove(&mut self, range: Range<u64>) -> Vec<(u64, Vma)> {
        self.isolate(range.clone());
        self.shared.extract_if(range.clone(), |_| true).for_each(drop);
        self.by_start.extract_if(range, |_, _| true).collect()
    }
}

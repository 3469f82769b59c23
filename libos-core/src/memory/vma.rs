//! Virtual memory areas (VMAs), like Linux's `vm_area_struct`. This is bookkeeping alone.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::any::Any;
use core::mem;
use core::ops::Range;

use crate::abi::fs::FileId;
use crate::abi::memory::Protection;
use crate::fs::{Coherence, Dentry, Pager};

/// What one `mmap` of a file or of shared memory mapped. Its pieces and their copies share it.
pub struct Object {
    pub id: FileId,
    /// `None` for shared anonymous memory.
    pub dentry: Option<Arc<Dentry>>,
    /// Whether `mprotect` may make it writable.
    pub may_write: bool,
    pub _guard: Option<Arc<dyn Any + Send + Sync>>,
    pub pager: Option<Arc<dyn Pager>>,
}

impl Object {
    /// Whether the guest cannot change it, and the host is not expected to.
    pub(super) fn is_constant(&self) -> bool {
        let is_fixed = |dentry: &Arc<Dentry>| {
            matches!(dentry.mount.coherence, Coherence::Fixed | Coherence::Cached)
        };
        !self.may_write && self.dentry.as_ref().is_some_and(is_fixed)
    }
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct VmFlags: u16 {
        const SHARED = 1;
        const LOCKED = 1 << 1;
        const DONT_FORK = 1 << 2;
        const WIPE_ON_FORK = 1 << 3;
        const HEAP = 1 << 4;
        const STACK = 1 << 5;
        /// The stubs of rewritten call sites.
        const STUBS = 1 << 6;
        const SEALED = 1 << 7;
        /// It is private and read-only, but was writable once. As on Linux, that keeps it apart.
        const WRITTEN = 1 << 8;
    }
}

/// A run of pages that are alike: Linux's `vm_area_struct`.
#[derive(Clone)]
pub struct Vma {
    pub end: u64,
    pub protection: Protection,
    pub vm_flags: VmFlags,
    /// `None` for private anonymous memory.
    pub object: Option<Arc<Object>>,
    /// Where in the object the VMA starts.
    pub offset: u64,
}

impl Vma {
    pub fn is_shared(&self) -> bool {
        self.vm_flags.contains(VmFlags::SHARED)
    }

    /// Whether it can hold anything but what was mapped.
    pub fn may_differ(&self) -> bool {
        let is_writable = self.protection.contains(Protection::WRITE);
        !self.is_shared() && (is_writable || self.vm_flags.contains(VmFlags::WRITTEN))
    }

    pub fn set_protection(&mut self, protection: Protection) {
        let is_closed = self.may_differ() && !protection.contains(Protection::WRITE);
        self.vm_flags.set(VmFlags::WRITTEN, is_closed);
        self.protection = protection;
    }

    pub fn pager(&self) -> Option<&Arc<dyn Pager>> {
        self.object.as_ref()?.pager.as_ref()
    }

    /// Called before the VMA can be written to.
    pub fn expect_writes(&self) {
        if let Some(pager) = self.pager().filter(|_| self.is_shared()) {
            pager.expect_writes();
        }
    }

    /// What `/proc/PID/maps` calls a VMA that has no file.
    pub fn label(&self) -> &'static str {
        match self.vm_flags {
            vm_flags if vm_flags.contains(VmFlags::HEAP) => "[heap]",
            vm_flags if vm_flags.contains(VmFlags::STACK) => "[stack]",
            vm_flags if vm_flags.contains(VmFlags::STUBS) => "[stubs]",
            _ => "",
        }
    }

    /// Whether `next` carries on where this VMA, which is `length` long, ends.
    fn continues_with(&self, length: u64, next: &Self) -> bool {
        let same_object = match (&self.object, &next.object) {
            (None, None) => true,
            (Some(a), Some(b)) => Arc::ptr_eq(a, b) && self.offset + length == next.offset,
            _ => false,
        };
        same_object && (self.protection, self.vm_flags) == (next.protection, next.vm_flags)
    }
}

/// VMAs by their start. None overlap, and neighbours that are alike are one.
#[derive(Clone, Default)]
pub struct VmaTree {
    map: BTreeMap<u64, Vma>,
    /// The number of bytes mapped.
    size: u64,
}

impl VmaTree {
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Vma)> {
        self.map.iter().map(|(&start, vma)| (start, vma))
    }

    pub fn count(&self) -> usize {
        self.map.len()
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The VMA that holds `address`, with its start.
    pub fn find(&self, address: u64) -> Option<(u64, &Vma)> {
        let (&start, vma) = self.map.range(..=address).next_back()?;
        (address < vma.end).then_some((start, vma))
    }

    /// The VMAs that meet `range`, each with the part of it that they cover.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &Vma)> {
        let first = self.find(range.start).map_or(range.start, |(start, _)| start);
        let vmas = self.map.range(first..if range.is_empty() { first } else { range.end });
        vmas.map(move |(&start, vma)| (start.max(range.start)..vma.end.min(range.end), vma))
    }

    pub fn is_free(&self, range: Range<u64>) -> bool {
        self.within(range).next().is_none()
    }

    /// The end of the unbroken run of mapped pages with which `range` starts.
    pub fn mapped_until(&self, range: Range<u64>) -> u64 {
        let start = range.start;
        self.within(range)
            .fold(start, |end, (part, _)| if part.start == end { part.end } else { end })
    }

    /// What is free between each two VMAs inside `bounds`, from the top down. Some may be empty.
    pub fn gaps(&self, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let below = self.map.range(..bounds.end).rev().map(|(&start, vma)| start..vma.end);
        below.chain(Some(0..0)).scan(bounds.end, move |ceiling, taken| {
            let end = mem::replace(ceiling, taken.start);
            (end > bounds.start).then(|| taken.end.clamp(bounds.start, end)..end)
        })
    }

    /// The highest start inside `bounds` at which `length` bytes are free.
    pub fn find_free(&self, bounds: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
        self.gaps(bounds).find_map(|gap| fit(gap, length, alignment))
    }

    /// Adds a VMA in a place that is free.
    pub fn insert(&mut self, start: u64, vma: Vma) {
        let end = vma.end;
        self.size += end - start;
        self.map.insert(start, vma);
        self.join(end);
        self.join(start);
    }

    /// Cuts out `range`, and returns the pieces that were in it.
    pub fn remove(&mut self, range: Range<u64>) -> Vec<(u64, Vma)> {
        self.split(range.start);
        self.split(range.end);
        let pieces: Vec<_> = self.map.extract_if(range, |_, _| true).collect();
        self.size -= pieces.iter().map(|(start, vma)| vma.end - start).sum::<u64>();
        pieces
    }

    /// Changes whatever is mapped in `range`.
    pub fn update(&mut self, range: Range<u64>, change: impl Fn(&mut Vma)) {
        for (start, mut vma) in self.remove(range) {
            change(&mut vma);
            self.insert(start, vma);
        }
    }

    fn split(&mut self, at: u64) {
        if let Some((&start, vma)) = self.map.range_mut(..at).next_back()
            && at < vma.end
        {
            let upper = Vma { offset: vma.offset + (at - start), ..vma.clone() };
            vma.end = at;
            self.map.insert(at, upper);
        }
    }

    fn join(&mut self, at: u64) {
        let mut nearest = self.map.range_mut(..=at);
        if let (Some((&start, upper)), Some((&lower_start, lower))) =
            (nearest.next_back(), nearest.next_back())
            && (start, lower.end) == (at, at)
            && lower.continues_with(at - lower_start, upper)
        {
            lower.end = upper.end;
            self.map.remove(&at);
        }
    }
}

/// The highest start at which `length` bytes lie in `gap`.
pub fn fit(gap: Range<u64>, length: u64, alignment: u64) -> Option<u64> {
    Some(gap.end.checked_sub(length)? & !(alignment - 1)).filter(|&start| start >= gap.start)
}

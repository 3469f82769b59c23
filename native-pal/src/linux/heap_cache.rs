//! A thread's cache of small free blocks, like glibc's `tcache` or a per-CPU slab of Linux's.
//!
//! Most of the kernel's allocations last for one system call. With a cache they take no lock, and
//! touch no cache line that another thread uses.

use core::alloc::Layout;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// Sizes are rounded up to a multiple of this, which is also each block's alignment.
const STEP: usize = 16;
const LARGEST: usize = 512;
/// The most bytes that one cache holds.
const CAPACITY: usize = 16 << 10;
/// The most blocks of one size, so that a burst of them leaves room for the other sizes.
const DEPTH: usize = 32;

/// Only its thread changes it. The fields are atomic so that others may count its bytes.
#[derive(Default)]
pub struct HeapCache {
    lists: [AtomicPtr<FreeBlock>; LARGEST / STEP],
    bytes: AtomicUsize,
}

struct FreeBlock {
    next: *mut FreeBlock,
    /// How many blocks the list has from this one on.
    depth: usize,
}

/// The layout of the block that serves `wanted`, if such blocks are cached.
#[inline]
pub fn size_class(wanted: Layout) -> Option<Layout> {
    if wanted.size() > LARGEST || wanted.align() > STEP {
        return None;
    }
    Layout::from_size_align(wanted.size().max(1).next_multiple_of(STEP), STEP).ok()
}

impl HeapCache {
    pub fn bytes(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn list(&self, class: Layout) -> &AtomicPtr<FreeBlock> {
        &self.lists[class.size() / STEP - 1]
    }

    /// # Safety
    /// The cache is the calling thread's, and `class` is from [`size_class`].
    #[inline]
    pub unsafe fn take(&self, class: Layout) -> Option<*mut u8> {
        let list = self.list(class);
        let block = list.load(Relaxed);
        // SAFETY: the list holds only blocks that `keep` has filled in.
        list.store(unsafe { block.as_ref() }?.next, Relaxed);
        self.bytes.store(self.bytes() - class.size(), Relaxed);
        Some(block.cast())
    }

    /// Returns whether the cache had room.
    ///
    /// # Safety
    /// As for [`take`](Self::take). `block` was allocated with `class`, and its owner gives it up.
    #[inline]
    pub unsafe fn keep(&self, block: *mut u8, class: Layout) -> bool {
        let (list, bytes) = (self.list(class), self.bytes() + class.size());
        let next = list.load(Relaxed);
        // SAFETY: the list holds only blocks that this function has filled in.
        let depth = unsafe { next.as_ref() }.map_or(0, |next| next.depth) + 1;
        if depth > DEPTH || bytes > CAPACITY {
            return false;
        }
        // SAFETY: every block is large enough for one, and aligned.
        unsafe { ptr::write(block.cast(), FreeBlock { next, depth }) };
        list.store(block.cast(), Relaxed);
        self.bytes.store(bytes, Relaxed);
        true
    }
}

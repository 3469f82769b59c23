//! The kernel's heap in the enclave. Its EPC pages are not measured, so they start with whatever
//! the host likes, which an allocator never reads.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use talc::TalcLock;
use talc::source::Manual;

use super::spin::RawSpin;

static HEAP: TalcLock<RawSpin, Manual> = TalcLock::new(Manual);

/// Whether the last allocation has failed.
static FULL: AtomicBool = AtomicBool::new(false);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every call is passed on as it is.
unsafe impl GlobalAlloc for Allocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are passed on.
        let block = unsafe { HEAP.alloc(layout) };
        if block.is_null() != is_full() {
            FULL.store(block.is_null(), Relaxed);
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { HEAP.dealloc(block, layout) }
    }
}

/// It takes no lock.
pub fn is_full() -> bool {
    FULL.load(Relaxed)
}

/// # Safety
/// Nothing else ever uses `pages`.
pub unsafe fn initialize(pages: Range<u64>) {
    // SAFETY: the caller vouches for the memory.
    unsafe { HEAP.lock().claim(pages.start as *mut u8, (pages.end - pages.start) as usize) };
}

pub fn in_use() -> u64 {
    HEAP.lock().counters().allocated_bytes as u64
}

/// How many bytes are not in use.
pub fn room() -> u64 {
    HEAP.lock().counters().available_bytes as u64
}

/// Whether only the last eighth is left, which is the kernel's reserve.
pub fn is_low() -> bool {
    let Range { start, end } = super::boot::enclave().layout.heap();
    in_use() > (end - start) / 8 * 7
}

//! The kernel's heap. Its pages are not measured, so they start with whatever the host likes, which
//! an allocator never reads.

use core::ops::Range;

use talc::TalcLock;
use talc::source::Manual;

use super::spin::RawSpin;

#[global_allocator]
static HEAP: TalcLock<RawSpin, Manual> = TalcLock::new(Manual);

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

/// Whether only the last eighth is left, which is for the kernel to go on with.
pub fn is_low() -> bool {
    let Range { start, end } = super::boot::enclave().layout.heap();
    in_use() > (end - start) / 8 * 7
}

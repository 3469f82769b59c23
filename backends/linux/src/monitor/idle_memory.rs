//! Gives back the memory that planning and launching a sandbox have used, since a monitor may idle
//! for long.

use rustix::mm::{Advice, madvise};

const PAGE: usize = 4096;
/// Far less than a thread's stack, or than the gap below the main thread's.
const DEAD_STACK: usize = 128 << 10;

/// Releases the free pages of the heap, the stack below the caller's frame, and the pages of a
/// `buffer` whose contents do not matter.
#[inline(never)]
pub fn release(buffer: &mut [u8]) {
    // SAFETY: the call only gives free pages back to the host.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    let in_frame = 0u8;
    let live = (&raw const in_frame).addr() - PAGE / 2;
    let buffer = buffer.as_mut_ptr_range();
    for (start, end) in [(buffer.start.addr(), buffer.end.addr()), (live - DEAD_STACK, live)] {
        let start = start.next_multiple_of(PAGE);
        let length = end.saturating_sub(start) / PAGE * PAGE;
        // SAFETY: this frame, its red zone and the call's own frame are above `live`. The call fails
        // for the part that the stack has not grown to, and still discards the rest.
        let _ = unsafe { madvise(start as _, length, Advice::LinuxDontNeed) };
    }
}

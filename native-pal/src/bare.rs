//! The least that lets an image link: an allocator with no memory, and a panic that faults.

use core::alloc::{GlobalAlloc, Layout};

struct NoMemory;

// SAFETY: an allocator may always fail.
unsafe impl GlobalAlloc for NoMemory {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        core::ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

#[global_allocator]
static ALLOCATOR: NoMemory = NoMemory;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: the instruction ends the process.
    unsafe { core::arch::asm!("ud2", options(noreturn)) }
}

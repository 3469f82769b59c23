//! The kernel's heap, which all picoprocesses share.
//!
//! A new picoprocess takes a fault for each page of it that it touches. So small objects have an
//! arena of their own, where buffers cannot spread them out.
//!
//! The smallest come from the [cache](super::heap_cache) in the thread's slot. A thread that has no
//! slot yet allocates only the slot itself, which is too strictly aligned to be cached.

use core::alloc::{GlobalAlloc, Layout};
use core::ops::Range;

use libos_base::abi::memory::{PAGE_SIZE, page_down};
use libos_core::sync::RawMutex;
use linux_raw_sys::general as linux;
use talc::TalcLock;
use talc::source::Manual;

use super::heap_cache::size_class;
use super::layout::{HEAP, SANDBOX, Sandbox, sandbox};
use super::stack::local;

type Arena = TalcLock<RawMutex, Manual>;

/// Where the two arenas' own state is.
const ARENAS: u64 = SANDBOX + size_of::<Sandbox>().next_multiple_of(64) as u64;
const SMALL: Range<u64> = ARENAS + 2 * size_of::<Arena>() as u64..HEAP.start + (256 << 20);
const LARGE: Range<u64> = SMALL.end..HEAP.end;

const LARGEST_SMALL: usize = 4096;
/// A block of this size goes back to the host when it is freed.
const SMALLEST_RETURNED: usize = 256 << 10;

struct Heap;

#[global_allocator]
static ALLOCATOR: Heap = Heap;

/// # Safety
/// [`HEAP`] has just been mapped, and nothing has been allocated.
pub unsafe fn initialize() {
    for (index, range) in [SMALL, LARGE].into_iter().enumerate() {
        // SAFETY: the caller vouches for the memory, and the ranges do not overlap.
        unsafe {
            let arena = (ARENAS as *mut Arena).add(index);
            arena.write(Arena::new(Manual));
            (*arena).lock().claim(range.start as *mut u8, (range.end - range.start) as usize);
        }
    }
}

fn arena(large: bool) -> &'static Arena {
    // SAFETY: `initialize` made both, before the first allocation.
    unsafe { &*(ARENAS as *const Arena).add(large.into()) }
}

pub fn in_use() -> u64 {
    let allocated = [false, true].map(|large| arena(large).lock().counters().allocated_bytes);
    let cached = sandbox().slots.all().map(|slot| slot.heap_cache.bytes());
    allocated.iter().sum::<usize>().saturating_sub(cached.sum()) as u64
}

// SAFETY: each block comes from one of the arenas, and its address says which to return it to.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let class = size_class(layout);
        // SAFETY: the cache is this thread's.
        if let Some(block) = class.and_then(|class| unsafe { local().slot.heap_cache.take(class) })
        {
            return block;
        }
        let layout = class.unwrap_or(layout);
        // SAFETY: the caller's promises are passed on.
        let from = |large| unsafe { arena(large).alloc(layout) };
        let block = from(layout.size() > LARGEST_SMALL);
        if block.is_null() { from(true) } else { block }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let class = size_class(layout);
        // SAFETY: the cache is this thread's, and `alloc` has rounded the layout in the same way.
        if class.is_some_and(|class| unsafe { local().slot.heap_cache.keep(block, class) }) {
            return;
        }
        let (address, layout) = (block.addr() as u64, class.unwrap_or(layout));
        if layout.size() >= SMALLEST_RETURNED {
            let (start, end) =
                (address.next_multiple_of(PAGE_SIZE), page_down(address + layout.size() as u64));
            // SAFETY: the pages lie inside the block, which is still the caller's. If the host
            // keeps them, they are merely reused.
            let _ = unsafe { host!(madvise, start, end - start, linux::MADV_REMOVE) };
        }
        // SAFETY: the caller's promises are passed on.
        unsafe { arena(LARGE.contains(&address)).dealloc(block, layout) };
    }
}

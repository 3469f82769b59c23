//! The address space layout of a picoprocess.
//!
//! From the bottom: the guest, the kernel's stacks, the shared heap, and wherever the host has put
//! the image and its own vDSO. The first stack and the start of the heap are close, so that a new
//! picoprocess needs few page tables for them.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicBool;

use libos_base::abi::context::FpuLayout;
use libos_base::pal::{Platform, Resources};
use libos_core::sync::Mutex;

use super::monitor::Channels;
use super::slots::Slots;
use super::thread::{Start, Thread};

/// What a guest may map.
pub const GUEST: Range<u64> = 0x1_0000..0x6f00_0000_0000;
/// No guest pointer reaches this far. The gap lets a long buffer start at the top of a stack.
pub const GUEST_LIMIT: u64 = GUEST.end + (4 << 30);

/// Private, and empty in a new picoprocess. Stacks are handed out from the top.
pub const STACKS: Range<u64> = HEAP.start - (10 << 30)..HEAP.start;
/// Shared by all picoprocesses, but for its first page.
pub const HEAP: Range<u64> = VDSO..0x6f90_2000_0000;
/// The page of the guests' vDSO. Checkpoints hold pointers into it, so it never moves.
pub const VDSO: u64 = 0x6f80_2000_0000;
pub const SANDBOX: u64 = VDSO + libos_base::abi::memory::PAGE_SIZE;

/// What the PAL keeps for a whole sandbox.
#[repr(C)]
pub struct Sandbox {
    /// First, since the vDSO reads it.
    pub vdso_data: super::vdso::VdsoData,
    pub slots: Slots,
    pub zygote: Arc<Thread>,
    /// Threads that wait for the zygote to give them an empty address space.
    pub spawn_queue: Mutex<VecDeque<Box<Start>>>,
    /// The host has killed a picoprocess, and the zygote has yet to tell the kernel.
    pub has_killed: AtomicBool,
    pub channels: Channels,
    pub may_signal: bool,
    pub follows_no_links: bool,
    pub changes_metadata: bool,
    pub has_file_channels: bool,
    pub platform: Platform,
    pub fpu: FpuLayout,
    pub resources: Resources,
    pub processors: Vec<u32>,
}

pub fn sandbox() -> &'static Sandbox {
    // SAFETY: `boot` puts it there before anything asks, and it is never moved or dropped.
    unsafe { &*(SANDBOX as *const Sandbox) }
}

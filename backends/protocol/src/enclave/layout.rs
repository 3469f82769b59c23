//! The memory layout of an enclave's address range (ELRANGE), with each worker's TCS and SSA
//! frames.
//!
//! It starts at address 0, since a program that is not position-independent must have the addresses
//! that it was linked for. From the bottom: guest memory, the kernel's heap, the image, the
//! [`MeasuredConfig`](super::MeasuredConfig) and the workers.

use core::ops::{Range, RangeInclusive};

use libos_base::abi::memory::PAGE_SIZE;

/// The sizes that an enclave may have, of which it takes a power of two.
pub const SIZES: RangeInclusive<u64> = 256 << 20..=64 << 30;
pub const DEFAULT_SIZE: u64 = 4 << 30;

/// The number of TCSs, and so of host threads that can be in an enclave at once. Guest threads
/// share them.
pub const WORKERS: usize = 16;

/// The `XSAVE` components that an enclave may have: x87, SSE, AVX and the three of AVX-512.
pub const XFRM: u64 = 0xe7;

/// How far below the end of the enclave the image starts.
pub const IMAGE_DEPTH: u64 = 32 << 20;
const MEASURED_CONFIG_DEPTH: u64 = 8 << 20;
const WORKERS_DEPTH: u64 = WORKERS as u64 * worker::SIZE;

/// A gap that faults.
const GUARD: u64 = 64 << 10;

/// The parts of one worker, counted from its thread control structure (TCS).
pub mod worker {
    use super::{PAGE_SIZE, Range};

    pub const SIZE: u64 = 128 << 10;
    /// One frame for the code that was stopped, and one for the handler.
    pub const SSA_FRAMES: u64 = 2;
    pub const SSA: Range<u64> = PAGE_SIZE..(1 + SSA_FRAMES) * PAGE_SIZE;
    /// What `gs` points to on entry.
    pub const LOCAL: Range<u64> = SSA.end..SSA.end + PAGE_SIZE;
    pub const HANDLER_STACK: Range<u64> = LOCAL.end + PAGE_SIZE..48 << 10;
    pub const STACK: Range<u64> = HANDLER_STACK.end + PAGE_SIZE..SIZE;
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    size: u64,
}

impl Layout {
    /// `None` for a size that no enclave has.
    pub fn new(size: u64) -> Option<Self> {
        (size.is_power_of_two() && SIZES.contains(&size)).then_some(Self { size })
    }

    pub fn size(self) -> u64 {
        self.size
    }

    pub fn guest(self) -> Range<u64> {
        GUARD..self.heap().start - GUARD
    }

    pub fn heap(self) -> Range<u64> {
        let end = self.image().start;
        end - self.size / 4..end
    }

    pub fn image(self) -> Range<u64> {
        self.size - IMAGE_DEPTH..self.measured_config().start
    }

    /// The measured config is in postcard form.
    pub fn measured_config(self) -> Range<u64> {
        self.size - MEASURED_CONFIG_DEPTH..self.tcs(0)
    }

    /// The thread control structure of a worker.
    pub fn tcs(self, index: usize) -> u64 {
        self.size - WORKERS_DEPTH + index as u64 * worker::SIZE
    }
}

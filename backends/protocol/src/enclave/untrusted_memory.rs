//! The untrusted memory that a sandbox's enclaves and their hosts share: the queues of switchless
//! OCALLs, the clocks, and the pipes between enclaves. It starts as zeros.
//!
//! Any of it may change at any moment. So it holds only atomics and [`Buffer`]s, which can be read
//! only by copying, and each side keeps its own index into every queue private. What a hostile
//! writer can do to an honest reader is stall it, or hand it bytes to check.

use alloc::vec;
use alloc::vec::Vec;
use core::arch::asm;
use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::{CpuLoad, Doorbell};

/// How many calls can be in progress at once. A thread that waits for the host has one.
pub const SLOTS: usize = 2048;
pub const MAX_MESSAGE: usize = 32 << 10;
pub const MAX_PAYLOAD: usize = 256 << 10;

/// How many enclaves a sandbox can have.
pub const ENCLAVE_SLOTS: usize = 256;
/// The slot of the root enclave.
pub const ROOT: u32 = 0;
pub const PIPE_SIZE: usize = 256 << 10;

#[repr(C)]
pub struct UntrustedMemory {
    pub clocks: Clocks,
    pub cpu_load: CpuLoad,
    /// Where OCALL workers wait.
    pub ocall_workers: Doorbell,
    /// [`CallId`]s of calls to make, or to cancel.
    pub requests: Queue,
    /// [`CallId`]s of calls whose replies are ready.
    pub replies: Queue,
    /// The [`BootParams`](super::BootParams), in postcard form.
    pub boot_params: Buffer<{ 4 << 20 }>,
    pub enclave_slots: [EnclaveSlot; ENCLAVE_SLOTS],
    pub slots: [Slot; SLOTS],
}

/// In nanoseconds. An OCALL worker keeps them fresh for as long as it polls for calls.
#[repr(C, align(64))]
pub struct Clocks {
    pub real: AtomicU64,
    pub monotonic: AtomicU64,
}

/// A call, and then its reply.
#[repr(C)]
pub struct Slot {
    pub message: Buffer<MAX_MESSAGE>,
    pub payload: Buffer<MAX_PAYLOAD>,
}

/// One enclave's part of the untrusted memory.
#[repr(C)]
pub struct EnclaveSlot {
    /// Where its idle workers wait.
    pub doorbell: Doorbell,
    /// A bit for each slot whose pipes and `host_exited` it is to check.
    pub pending: [AtomicU64; ENCLAVE_SLOTS / 64],
    /// Set once its enclave host has exited.
    pub host_exited: AtomicU32,
    /// Why it aborted, as text.
    pub abort_message: Buffer<512>,
    pub to_root: Pipe,
    pub from_root: Pipe,
}

impl EnclaveSlot {
    /// Tells its enclave to look at `enclave_slot`. Returns whether a worker must be woken for
    /// that.
    #[must_use]
    pub fn notify(&self, enclave_slot: u32, cpu_load: &CpuLoad) -> bool {
        self.pending[enclave_slot as usize / 64].fetch_or(1 << (enclave_slot % 64), SeqCst);
        self.doorbell.ring(cpu_load)
    }
}

/// The ID of one OCALL: its slot, and a serial number that tells it from earlier calls there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(pub u64);

impl CallId {
    const CANCEL: u64 = 1 << 63;

    pub fn new(serial: u64, slot: usize) -> Self {
        Self(serial * SLOTS as u64 + slot as u64)
    }

    pub fn slot(self) -> usize {
        self.0 as usize % SLOTS
    }

    /// The request to end this call soon, with `EINTR` unless it is done.
    pub fn cancellation(self) -> Self {
        Self(self.0 | Self::CANCEL)
    }

    /// If this is a cancellation, of what.
    pub fn cancelled(self) -> Option<Self> {
        (self.0 & Self::CANCEL != 0).then_some(Self(self.0 & !Self::CANCEL))
    }
}

/// A single-producer, single-consumer ring of call IDs. It never fills, since a slot has at most
/// three in it: a late cancellation, the next call, and that one's.
#[repr(C, align(64))]
pub struct Queue {
    written: AtomicU64,
    ids: [AtomicU64; 4 * SLOTS],
}

impl Queue {
    pub fn push(&self, index: &mut u64, call_id: CallId) {
        self.ids[*index as usize % self.ids.len()].store(call_id.0, Relaxed);
        *index += 1;
        self.written.store(*index, Release);
    }

    pub fn has_more(&self, index: u64) -> bool {
        self.written.load(Acquire) != index
    }

    /// The ID at `index`, if that has been written.
    pub fn get(&self, index: u64) -> Option<CallId> {
        let call_id = &self.ids[index as usize % self.ids.len()];
        self.has_more(index).then(|| CallId(call_id.load(Relaxed)))
    }
}

/// A stream of bytes from one enclave to another.
#[repr(C, align(64))]
pub struct Pipe {
    /// How many bytes have ever been written, and read.
    pub written: AtomicU64,
    pub read: AtomicU64,
    /// The writer waits for room.
    pub writer_waiting: AtomicU32,
    bytes: Bytes<PIPE_SIZE>,
}

impl Pipe {
    /// `from` is no longer than the pipe.
    pub fn put(&self, position: u64, from: &[u8]) {
        let at = position as usize % PIPE_SIZE;
        let (first, wrapped) = from.split_at(from.len().min(PIPE_SIZE - at));
        self.bytes.write(at, first);
        self.bytes.write(0, wrapped);
    }

    /// `into` is no longer than the pipe.
    pub fn get(&self, position: u64, into: &mut [u8]) {
        let at = position as usize % PIPE_SIZE;
        let (first, wrapped) = into.split_at_mut(into.len().min(PIPE_SIZE - at));
        self.bytes.read(at, first);
        self.bytes.read(0, wrapped);
    }
}

/// Up to `N` bytes.
#[repr(C, align(64))]
pub struct Buffer<const N: usize> {
    pub length: AtomicU64,
    bytes: Bytes<N>,
}

impl<const N: usize> Buffer<N> {
    /// Returns whether they fit.
    #[must_use]
    pub fn store(&self, from: &[u8]) -> bool {
        let fits = from.len() <= N;
        if fits {
            self.bytes.write(0, from);
            self.length.store(from.len() as u64, Relaxed);
        }
        fits
    }

    /// A copy of the bytes, unless they are said to be more than `most`, or than fit.
    pub fn load(&self, most: usize) -> Option<Vec<u8>> {
        let length = self.length.load(Relaxed);
        let mut copy = (length <= most.min(N) as u64).then(|| vec![0; length as usize])?;
        self.bytes.read(0, &mut copy);
        Some(copy)
    }
}

#[repr(transparent)]
struct Bytes<const N: usize>(UnsafeCell<[u8; N]>);

// SAFETY: the bytes are reached only by `copy`, of which the compiler assumes nothing.
unsafe impl<const N: usize> Sync for Bytes<N> {}

impl<const N: usize> Bytes<N> {
    fn part(&self, at: usize, length: usize) -> *mut u8 {
        assert!(at <= N && length <= N - at);
        self.0.get().cast::<u8>().wrapping_add(at)
    }

    fn read(&self, at: usize, into: &mut [u8]) {
        // SAFETY: both ranges are in bounds.
        unsafe { copy(into.as_mut_ptr(), self.part(at, into.len()), into.len()) }
    }

    fn write(&self, at: usize, from: &[u8]) {
        // SAFETY: both ranges are in bounds.
        unsafe { copy(self.part(at, from.len()), from.as_ptr(), from.len()) }
    }
}

/// A copy that the compiler cannot put off or repeat, for memory that others may be changing.
///
/// # Safety
/// Both ranges are mapped, and no Rust reference but the caller's is into either.
pub unsafe fn copy(to: *mut u8, from: *const u8, length: usize) {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") length => _, options(nostack, preserves_flags));
    }
}

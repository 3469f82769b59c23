//! This enclave's own guest memory, and the entry into its guest code, which a freezer can hold
//! shut.
//!
//! All of it is always readable, writable and executable, and at first holds whatever the host
//! likes. The root's [`Space`](super::space::Space) knows which parts a guest has been given.

use alloc::vec::Vec;
use core::arch::asm;
use core::hint;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use clathra_protocol::enclave::copy;
use libos_base::abi::context::Context;
use libos_base::abi::memory::PAGE_SIZE;
use libos_base::pal::Exit;
use libos_core::sync::{Mutex, MutexGuard};

use super::boot::enclave;
use super::fiber::Fiber;
use super::scheduler::{self, Worker};

static GATE: Mutex<()> = Mutex::new(());
static CLOSED: AtomicBool = AtomicBool::new(false);

/// Runs guest code on the calling fiber. An interrupt also gives other fibers their turn.
pub fn run(context: &mut Context) -> Exit {
    let in_guest = loop {
        let in_guest = &Worker::current().in_guest;
        in_guest.store(true, SeqCst);
        if !CLOSED.load(SeqCst) {
            break in_guest;
        }
        in_guest.store(false, SeqCst);
        drop(GATE.lock());
    };
    // SAFETY: `gs` points to the current fiber, which starts with its `Cpu`.
    let exit = unsafe { Fiber::current().cpu.run(context, &peek) };
    in_guest.store(false, SeqCst);
    if matches!(exit, Exit::Interrupt) {
        Fiber::yield_now();
    }
    exit
}

/// While it exists, no guest code runs in this enclave.
pub struct Freezer {
    _gate: MutexGuard<'static, ()>,
}

impl Freezer {
    pub fn begin() -> Self {
        let gate = GATE.lock();
        CLOSED.store(true, SeqCst);
        // Once is enough, and a stream of interrupts could keep a worker from ever acting on one.
        scheduler::interrupt_guests(None);
        while scheduler::is_any_in_guest() {
            hint::spin_loop();
        }
        Self { _gate: gate }
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        CLOSED.store(false, SeqCst);
    }
}

pub fn holds(address: u64, length: u64) -> bool {
    let Range { start, end } = enclave().layout.guest();
    start <= address && address <= end && length <= end - address
}

fn pointer(address: u64, length: usize) -> *mut u8 {
    assert!(holds(address, length as u64), "the kernel has strayed out of guest memory");
    address as *mut u8
}

/// Reads whatever is there, mapped or not. Returns whether it is guest memory at all.
pub fn peek(address: u64, into: &mut [u8]) -> bool {
    holds(address, into.len() as u64).then(|| read(address, into)).is_some()
}

pub fn read(address: u64, into: &mut [u8]) {
    // SAFETY: guest memory is always there, and no Rust reference points into it.
    unsafe { copy(into.as_mut_ptr(), pointer(address, into.len()), into.len()) }
}

pub fn write(address: u64, from: &[u8]) {
    // SAFETY: as in `read`.
    unsafe { copy(pointer(address, from.len()), from.as_ptr(), from.len()) }
}

/// The ranges do not overlap.
pub fn duplicate(from: Range<u64>, to: u64) {
    let length = (from.end - from.start) as usize;
    // SAFETY: as in `read`.
    unsafe { copy(pointer(to, length), pointer(from.start, length), length) }
}

/// The word is aligned. Returns what it held.
pub fn compare_exchange(address: u64, expected: u32, new: u32) -> u32 {
    // SAFETY: as in `read`, and the reference does not outlive the one atomic operation.
    let word = unsafe { AtomicU32::from_ptr(pointer(address, 4).cast()) };
    word.compare_exchange(expected, new, SeqCst, SeqCst).unwrap_or_else(|found| found)
}

fn pages(range: Range<u64>) -> impl Iterator<Item = *mut u8> {
    pointer(range.start, (range.end - range.start) as usize);
    range.step_by(PAGE_SIZE as usize).map(|page| page as *mut u8)
}

fn is_zero_page(page: *const u8) -> bool {
    let zeros: u32;
    // SAFETY: `pages` has checked the page, which is only read.
    unsafe {
        asm!(
            "pxor {zero}, {zero}",
            "2: movdqa {all}, [{at}]",
            ".irp n, 1, 2, 3, 4, 5, 6, 7; por {all}, [{at} + 16 * \\n]; .endr",
            "pcmpeqb {all}, {zero}; pmovmskb {zeros:e}, {all}",
            "cmp {zeros:e}, 0xffff; jne 3f",
            "add {at}, 128; test {at:e}, 4095; jnz 2b",
            "3:",
            at = inout(reg) page => _, zeros = out(reg) zeros,
            zero = out(xmm_reg) _, all = out(xmm_reg) _,
            options(nostack, readonly),
        );
    }
    zeros == 0xffff
}

/// Fills whole pages with zeros. One that is blank already is not written, and so costs the host
/// no memory that it had not spent.
pub fn clear(range: Range<u64>) {
    for page in pages(range).filter(|&page| !is_zero_page(page)) {
        // SAFETY: as in `read`.
        unsafe {
            asm!("rep stosb", inout("rdi") page => _, inout("rcx") PAGE_SIZE => _, in("al") 0_u8, options(nostack, preserves_flags));
        }
    }
}

/// A byte for each page: 1 if it holds anything but zeros, and else 0.
pub fn scan_pages(range: Range<u64>) -> Vec<u8> {
    pages(range).map(|page| u8::from(!is_zero_page(page))).collect()
}

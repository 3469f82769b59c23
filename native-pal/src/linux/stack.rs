//! Kernel stacks, each with its thread's `sigaltstack` and per-thread state at the top.
//!
//! They all lie in one mapping that a fork does not copy, together with the table of which are in
//! use. The host clears a stack's entry once its thread is quite gone.

use core::arch::asm;
use core::cell::Cell;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use libos_base::abi::signal::SigStack;
use libos_base::abi::{Errno, Result};
use linux_raw_sys::prctl;

use super::layout::STACKS;
use super::resident::Resident;
use super::slots::Slot;
use crate::x86::cpu::Cpu;

const MAX_THREADS: usize = 32 << 10;
const TABLE: u64 = STACKS.end - (MAX_THREADS * size_of::<AtomicU32>()) as u64;

/// From the top: the stack for host signals, the [`Local`], and the kernel's stack.
const SIZE: u64 = 288 << 10;
const SIGNAL_STACK_SIZE: u64 = 32 << 10;

/// What `gs` points to.
#[repr(C, align(64))]
pub struct Local {
    pub cpu: Cpu,
    this: *const Local,
    pub slot: &'static Slot,
    pub resident: Cell<Resident>,
}

/// The calling thread's own state.
#[inline]
pub fn local() -> &'static Local {
    let this: *const Local;
    // SAFETY: `init_thread` has pointed `gs` at a `Local`, which outlives its thread. A `Local` is
    // not `Sync`, so the reference stays with that thread.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) this, const core::mem::offset_of!(Local, this), options(pure, readonly, nostack, preserves_flags));
        &*this
    }
}

fn table() -> &'static [AtomicU32; MAX_THREADS] {
    // SAFETY: `boot` has mapped it, as zeros, and nothing else is put there.
    unsafe { &*(TABLE as *const _) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stack(usize);

impl Stack {
    /// That of the first thread of every picoprocess. It is never handed out again.
    pub const FIRST: Self = Self(0);

    /// Takes a stack for a further thread of this picoprocess.
    pub fn claim() -> Result<Self> {
        let take = |entry: &AtomicU32| {
            entry.load(Relaxed) == 0 && entry.compare_exchange(0, 1, Acquire, Relaxed).is_ok()
        };
        (1..MAX_THREADS).find(|&index| take(&table()[index])).map(Self).ok_or(Errno::AGAIN)
    }

    /// The word to clear when the stack is free again.
    pub fn in_use(self) -> &'static AtomicU32 {
        &table()[self.0]
    }

    /// The initial stack pointer, which is also the address of the [`Local`].
    pub fn top(self) -> u64 {
        TABLE - self.0 as u64 * SIZE - SIGNAL_STACK_SIZE - size_of::<Local>() as u64
    }
}

/// Gives the calling thread its [`Local`] and its signal stack, and makes its guest's system calls
/// trap.
///
/// # Safety
/// `top` is the [`Stack::top`] of a stack that is this thread's alone.
pub unsafe fn init_thread(top: u64, slot: &'static Slot) -> Result {
    let this = top as *mut Local;
    let base = top + size_of::<Local>() as u64;
    let signal_stack = SigStack { base, size: SIGNAL_STACK_SIZE, ..SigStack::default() };
    // For a call from here the host need not read the selector.
    let text = crate::image::text();
    // SAFETY: the caller vouches for the memory, and only this module sets `gs`.
    unsafe {
        this.write(Local { cpu: Cpu::new(), this, slot, resident: Cell::default() });
        asm!("wrgsbase {}", in(reg) this, options(nostack, preserves_flags));
        host!(sigaltstack, &raw const signal_stack)?;
        let (dispatch, on) = (prctl::PR_SET_SYSCALL_USER_DISPATCH, prctl::PR_SYS_DISPATCH_ON);
        host!(
            prctl,
            dispatch,
            on,
            text.start,
            text.end - text.start,
            (*this).cpu.in_guest.as_ptr()
        )?;
    }
    Ok(())
}

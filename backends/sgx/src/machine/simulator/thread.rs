//! A host thread that runs enclave code, from a set of registers to the next trap.
//!
//! The enclave owns FS and GS, so the signal handler cannot use thread-local storage. It finds the
//! [`Thread`] just above the alternate stack that it runs on.

use std::arch::asm;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::exception::Exception;
use super::intercept;
use super::registers::Context;
use super::trap::Trap;
use crate::machine::Error;

/// The values of Syscall User Dispatch's selector, which also says whose code is running.
pub const HOST: u8 = 0;
pub const ENCLAVE: u8 = 1;

/// The length of the alternate stack. It is odd enough to tell ours from any other.
pub const STACK: usize = (256 << 10) + 0x5c0;

// In `switch.s`.
unsafe extern "C" {
    fn clathra_sgx_switch(thread: *const (), registers: *const (), state: *const (), xfrm: u64);
    fn clathra_sgx_landing();
}

/// Where the host goes on after any exit: the return address and the AEP.
pub fn landing() -> u64 {
    clathra_sgx_landing as *const () as u64
}

/// What a thread shares with its signal handler.
pub struct Thread {
    pub selector: AtomicU8,
    /// Whether `INTERRUPT` has come.
    pub interrupted: AtomicBool,
    pub host_bases: Bases,
    /// The `rsp` for [`landing`].
    pub host_stack: Cell<u64>,
    /// The handler's to fill, while the selector says that the enclave runs.
    pub context: Cell<*mut Context>,
    pub trap: Cell<Trap>,
}

impl Thread {
    /// The thread that has this alternate stack, if it is one of ours.
    pub fn above(stack: &libc::stack_t) -> Option<&'static Self> {
        // SAFETY: `SignalStack` puts it there, and takes the stack away before the memory.
        (stack.ss_size == STACK).then(|| unsafe { &*stack.ss_sp.byte_add(STACK).cast() })
    }

    /// Where its alternate stack starts. The [`Context`] ends the same mapping.
    #[cfg(test)]
    pub fn stack(&self) -> u64 {
        (ptr::from_ref(self).addr() - STACK) as u64
    }

    pub fn has_interrupt(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub fn take_interrupt(&self) -> bool {
        self.interrupted.swap(false, Relaxed)
    }

    /// Runs `context` until it traps, and leaves the new state in it.
    ///
    /// # Safety
    ///
    /// The code must be sound to run, the addresses canonical, and the state valid for XRSTOR.
    pub unsafe fn run(&self, context: &mut Context) -> Result<Trap, Error> {
        if !context.bounds.contains(&context.registers.rip) {
            return Ok(Trap::Exception(Exception::GENERAL_PROTECTION));
        }
        let xfrm = if context.has_state { context.xfrm } else { 0 };
        let context = ptr::from_mut(context);
        self.context.set(context);
        // The host's clock needs `rdtsc`, and so does any program that this thread starts.
        intercept::instructions(true)?;
        // SAFETY: the caller's promise. The handler comes back as if the call had returned.
        unsafe {
            let (registers, state) = (&raw const (*context).registers, &raw const (*context).state);
            clathra_sgx_switch(ptr::from_ref(self).cast(), registers.cast(), state.cast(), xfrm);
        }
        intercept::instructions(false)?;
        Ok(self.trap.get())
    }
}

/// The bases of FS and GS.
#[derive(Clone, Copy)]
pub struct Bases {
    pub fs: u64,
    pub gs: u64,
}

impl Bases {
    pub fn current() -> Self {
        let (fs, gs);
        // SAFETY: the simulator has checked that the instructions are there.
        unsafe { asm!("rdfsbase {}", "rdgsbase {}", out(reg) fs, out(reg) gs, options(nostack)) };
        Self { fs, gs }
    }

    /// # Safety
    ///
    /// Thread-local storage works only while these are the host's.
    pub unsafe fn install(self) {
        // SAFETY: the caller's promise.
        unsafe {
            asm!("wrfsbase {}", "wrgsbase {}", in(reg) self.fs, in(reg) self.gs, options(nostack));
        }
    }
}

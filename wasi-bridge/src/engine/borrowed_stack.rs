//! Stack and TLS switching, which lets a thread of an ELF program run the engine's code.
//!
//! That code needs the thread-local storage of the engine's own C library. So a thread of the
//! engine goes to sleep, and lends its storage and the rest of its stack. That pair is a *borrowed
//! stack*.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use libos_base::abi::nr;
use linux_raw_sys::general::{FUTEX_WAIT_PRIVATE, FUTEX_WAKE_PRIVATE, SIG_SETMASK};

use super::SyscallInstruction;
use super::requests::{CallContext, serve};
use crate::Kernel;

/// What the lender keeps of its stack, to sleep in.
const KEPT: usize = 16 << 10;

const PREPARING: u32 = 0;
const LENT: u32 = 1;
const RETURNED: u32 = 2;

pub struct BorrowedStack {
    thread_pointer: AtomicUsize,
    stack: AtomicUsize,
    state: AtomicU32,
    pub call_context: CallContext,
}

global_asm!(
    include_str!("enter.s"),
    set_mask = const SIG_SETMASK,
    sigprocmask = const nr::rt_sigprocmask,
    thread_pointer = const offset_of!(BorrowedStack, thread_pointer),
    stack = const offset_of!(BorrowedStack, stack),
    serve = sym serve,
);

unsafe extern "C" {
    /// Only the program calls it, and one thread at a time for each borrowed stack.
    pub fn clathra_enter();
}

impl BorrowedStack {
    pub fn new(call_context: CallContext) -> Self {
        Self { thread_pointer: 0.into(), stack: 0.into(), state: PREPARING.into(), call_context }
    }

    /// Lends the calling thread, until the borrowed stack is given back. From `signal_ready` on,
    /// nothing here touches thread-local storage, and neither may that.
    pub fn lend(&self, signal_ready: impl FnOnce()) {
        let (thread_pointer, stack): (usize, usize);
        // SAFETY: this only reads two registers.
        unsafe { asm!("rdfsbase {}", "mov {}, rsp", out(reg) thread_pointer, out(reg) stack) };
        self.thread_pointer.store(thread_pointer, SeqCst);
        self.stack.store((stack - KEPT) & !15, SeqCst);
        post(&self.state, LENT);
        signal_ready();
        wait_while(&self.state, LENT);
    }

    pub fn wait_until_lent(&self) {
        wait_while(&self.state, PREPARING);
    }

    pub fn give_back(&self) {
        post(&self.state, RETURNED);
    }
}

pub fn post(word: &AtomicU32, value: u32) {
    word.store(value, SeqCst);
    futex(word, FUTEX_WAKE_PRIVATE, i32::MAX as u32);
}

fn wait_while(word: &AtomicU32, value: u32) {
    while word.load(SeqCst) == value {
        futex(word, FUTEX_WAIT_PRIVATE, value);
    }
}

/// The C library's wrapper would set `errno`.
fn futex(word: &AtomicU32, operation: u32, value: u32) {
    let args = [word.as_ptr() as usize, operation as usize, value as usize, 0, 0, 0];
    // SAFETY: the call only reads the word.
    unsafe { SyscallInstruction.call(nr::futex, args) };
}

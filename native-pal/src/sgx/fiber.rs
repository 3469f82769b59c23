//! Fibers: user-level threads, which the enclave schedules M:N on its workers.
//!
//! A fiber runs until it blocks or yields, which it does at once if it is interrupted in guest
//! code. It holds one token, so an `unblock` that comes before the `block` is not lost. A `block`
//! may also return spuriously.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::arch::{asm, naked_asm};
use core::cell::{Cell, UnsafeCell};
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use clathra_protocol::enclave::XFRM;
use libos_base::abi::context::FpuState;
use libos_base::abi::{Errno, Result};

use super::boot::enclave;
use super::entry::{self, abort};
use super::processor::GuestContext;
use super::{clock, scheduler};
use crate::x86::cpu::{self, Cpu};
use crate::x86::fpu;

const STACK_WORDS: usize = 32 << 10;
/// At the bottom of each stack, since no guard page would fault.
const CANARY: u64 = 0x636c_6174_6872_6121;

const AWAKE: u8 = 0;
/// Awake or ready, with a token.
const NOTIFIED: u8 = 1;
const BLOCKED: u8 = 2;

/// What `gs` points to while it runs.
#[repr(C)]
pub struct Fiber {
    pub cpu: Cpu,
    /// That of the worker that is running it.
    tcs: Cell<u64>,
    this: Cell<*const Fiber>,
    pub guest_context: Cell<*const GuestContext>,
    /// The host call that it is in, or makes next, is to end with `EINTR`.
    pub interrupted: AtomicBool,
    /// How long it had run when it last stopped, and when it last started, in nanoseconds.
    spent: AtomicU64,
    since: Cell<u64>,
    state: AtomicU8,
    /// The stack pointer of whichever is not running: the fiber, or its worker's scheduler.
    other_stack: Cell<u64>,
    stop_reason: Cell<StopReason>,
    thread_pointer: Cell<u64>,
    body: Cell<Option<Box<dyn FnOnce() + Send>>>,
    stack: UnsafeCell<Vec<u64>>,
    fpu: UnsafeCell<FpuState>,
}

// SAFETY: the cells are used only by the fiber itself and by the worker that runs it, and the queue
// of ready fibers orders one worker's turn after another's.
unsafe impl Send for Fiber {}
// SAFETY: as above.
unsafe impl Sync for Fiber {}

/// Why a fiber has stopped running.
#[derive(Clone, Copy)]
enum StopReason {
    Yield,
    Block,
    End,
}

/// Saves the caller on its stack, and swaps that stack for the one at `other`.
#[unsafe(naked)]
unsafe extern "C" fn switch(other: *mut u64) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15; push \\register; .endr",
        "mov rax, [rdi]; mov [rdi], rsp; mov rsp, rax",
        ".irp register, r15, r14, r13, r12, rbp, rbx; pop \\register; .endr",
        "ret",
    )
}

extern "C" fn begin() -> ! {
    let fiber = Fiber::current();
    if let Some(body) = fiber.body.take() {
        body();
    }
    fiber.stop(StopReason::End);
    unreachable!("a fiber that has ended is not run again")
}

fn set_gs(address: u64) {
    // SAFETY: callers give a fiber or the worker's page, either of which `entry::tcs` can read.
    unsafe { asm!("wrgsbase {}", in(reg) address, options(nostack, preserves_flags)) };
}

impl Fiber {
    /// Where `gs` has the address of the worker's TCS.
    pub const TCS: usize = offset_of!(Self, tcs);

    /// A fiber that waits for its [`launch`](Self::launch). `EAGAIN` if the heap has no room.
    pub fn new(body: Box<dyn FnOnce() + Send>) -> Result<Arc<Self>> {
        let mut stack = Vec::new();
        stack.try_reserve_exact(STACK_WORDS).map_err(|_| Errno::AGAIN)?;
        stack.push(CANARY);
        // What `switch` pops: six registers and a return address, aligned as for a call.
        let top = stack.as_mut_ptr().wrapping_add(STACK_WORDS).map_addr(|top| top & !15);
        // SAFETY: the word is within the vector's capacity.
        unsafe { top.sub(2).write(begin as *const () as u64) };
        Ok(Arc::new(Self {
            cpu: Cpu::new(),
            tcs: Cell::new(0),
            this: Cell::new(ptr::null()),
            guest_context: Cell::new(ptr::null()),
            interrupted: false.into(),
            spent: 0.into(),
            since: Cell::new(0),
            state: NOTIFIED.into(),
            other_stack: Cell::new(top.wrapping_sub(8).addr() as u64),
            stop_reason: Cell::new(StopReason::Yield),
            thread_pointer: Cell::new(0),
            body: Cell::new(Some(body)),
            stack: stack.into(),
            fpu: fpu::INITIAL.clone().into(),
        }))
    }

    pub fn launch(self: Arc<Self>) {
        scheduler::enqueue(self);
        scheduler::wake_worker();
    }

    /// The calling fiber. The reference is not to leave it.
    pub fn current() -> &'static Self {
        let this: *const Self;
        // SAFETY: `gs` points to a fiber, which its worker keeps alive while it runs; or to the
        // worker's page, which holds a null pointer there.
        unsafe {
            asm!("mov {}, gs:[{}]", out(reg) this, const offset_of!(Self, this), options(readonly, nostack, preserves_flags));
            this.as_ref().expect("the scheduler does not wait")
        }
    }

    /// The calling fiber, for others to unblock.
    pub fn this() -> Arc<Self> {
        let this = Self::current().this.get();
        // SAFETY: `run` has taken the pointer from an `Arc` that it still holds.
        unsafe {
            Arc::increment_strong_count(this);
            Arc::from_raw(this)
        }
    }

    /// Waits for an [`unblock`](Self::unblock).
    pub fn block() {
        let fiber = Self::current();
        if fiber.state.swap(AWAKE, SeqCst) != NOTIFIED {
            fiber.stop(StopReason::Block);
            fiber.state.swap(AWAKE, SeqCst);
        }
    }

    /// Lets every fiber that is ready run first.
    pub fn yield_now() {
        Self::current().stop(StopReason::Yield);
    }

    pub fn unblock(self: &Arc<Self>) {
        // A thread whose guest is in a child enclave soon frees its worker, by waiting for that
        // guest.
        let is_brief = || GuestContext::find().is_some_and(|own| own.remote_thread.is_some());
        if self.unblock_for_later()
            && (enclave().untrusted_memory.cpu_load.excess() < 0 || !is_brief())
        {
            scheduler::wake_worker();
        }
    }

    /// As `unblock`, but wakes no worker: the caller's own is about to be free. Returns whether the
    /// fiber was blocked.
    pub fn unblock_for_later(self: &Arc<Self>) -> bool {
        let blocked = self.state.swap(NOTIFIED, SeqCst) == BLOCKED;
        if blocked {
            scheduler::enqueue(self.clone());
        }
        blocked
    }

    /// For how many nanoseconds the calling fiber has run, by the clock as it stands.
    pub fn time_spent() -> u64 {
        let fiber = Self::current();
        fiber.spent.load(Relaxed) + (clock::monotonic() - fiber.since.get())
    }

    fn stop(&self, stop_reason: StopReason) {
        self.stop_reason.set(stop_reason);
        // SAFETY: the other stack is that of the scheduler, which is waiting in `run`.
        unsafe { switch(self.other_stack.as_ptr()) };
    }

    /// Runs the fiber until it stops. For the scheduler, which then calls
    /// [`finish_switch`](Self::finish_switch).
    pub fn run(self: &Arc<Self>) {
        let page = entry::page();
        self.tcs.set(entry::tcs());
        self.this.set(Arc::as_ptr(self));
        self.since.set(clock::monotonic());
        cpu::set_thread_pointer(self.thread_pointer.get());
        set_gs(Arc::as_ptr(self).addr() as u64);
        // SAFETY: no other worker has the fiber, whose saved state came from `new` or from here.
        let intact = unsafe {
            let fpu = self.fpu.get();
            asm!("xrstor64 [{}]", in(reg) fpu, in("eax") XFRM as u32, in("edx") 0, clobber_abi("C"), options(nostack));
            switch(self.other_stack.as_ptr());
            asm!("xsave64 [{}]", in(reg) fpu, in("eax") XFRM as u32, in("edx") 0, options(nostack));
            (*self.stack.get()).as_ptr().read_volatile() == CANARY
        };
        set_gs(page);
        if !intact {
            abort(format_args!("a stack of the kernel's has overflowed"));
        }
        self.thread_pointer.set(cpu::thread_pointer());
        self.spent.fetch_add(clock::monotonic() - self.since.get(), Relaxed);
    }

    /// Returns whether a fiber that has stopped is still ready. If not, another worker may have it
    /// from now on.
    pub fn finish_switch(&self) -> bool {
        matches!(self.stop_reason.get(), StopReason::Yield)
            || matches!(self.stop_reason.get(), StopReason::Block) && !self.try_block()
    }

    /// Marks a fiber that has stopped as blocked, unless a token has come meanwhile.
    fn try_block(&self) -> bool {
        self.state.compare_exchange(AWAKE, BLOCKED, SeqCst, SeqCst).is_ok()
    }
}

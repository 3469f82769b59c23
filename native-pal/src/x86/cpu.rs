//! The switch between the kernel and guest code, and the per-thread state that it finds through
//! `gs`, as Linux's entry code finds its per-CPU data.

use core::arch::{asm, global_asm};
use core::cell::Cell;
use core::mem::offset_of;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use libos_base::abi::context::{Context, Registers};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Exit, Fault};

use super::rewrite::{self, Peek};

/// What the entry code needs. It is the first thing at a thread's `gs` base.
#[repr(C)]
pub struct Cpu {
    /// First, since stubs jump through it.
    entry: unsafe extern "C" fn(),
    context: Cell<*mut Context>,
    kernel_stack: Cell<u64>,
    target: Cell<u64>,
    /// After a jump from a stub: where the guest goes on, if it goes on from `returns_to`.
    resume: Cell<u64>,
    returns_to: Cell<u64>,
    fault: Cell<Option<Fault>>,
    /// Also the selector of Syscall User Dispatch: system calls trap while it is set.
    pub in_guest: AtomicBool,
    /// An interrupt has come, and the kernel has not been told.
    pub kicked: AtomicBool,
}

/// Why `clathra_enter` returned.
const JUMPED: u64 = 0;
const TRAPPED: u64 = 1;
const FAULTED: u64 = 2;
const INTERRUPTED: u64 = 3;

/// Interrupts enabled, and nothing else: no single-stepping and no alignment checks.
pub const KERNEL_FLAGS: u64 = 0x202;

global_asm!(
    include_str!("entry.s"),
    CONTEXT = const offset_of!(Cpu, context),
    KERNEL_STACK = const offset_of!(Cpu, kernel_stack),
    TARGET = const offset_of!(Cpu, target),
    RESUME = const offset_of!(Cpu, resume),
    IN_GUEST = const offset_of!(Cpu, in_guest),
    KICKED = const offset_of!(Cpu, kicked),
    XMM = const offset_of!(Context, xmm),
    R11 = const offset_of!(Context, registers.r11),
    RDI = const offset_of!(Context, registers.rdi),
    RIP = const offset_of!(Context, registers.rip),
    RFLAGS = const offset_of!(Context, registers.rflags),
    JUMPED = const JUMPED,
    INTERRUPTED = const INTERRUPTED,
);

unsafe extern "C" {
    fn clathra_enter(context: *mut Context, target: u64) -> u32;
    fn clathra_leaving();
    fn clathra_syscall();
    fn clathra_diverted();
    fn clathra_abandon();
    fn clathra_entry_end();
}

/// The address of a label in assembly.
pub fn address_of(label: unsafe extern "C" fn()) -> u64 {
    label as usize as u64
}

impl Cpu {
    pub const fn new() -> Self {
        Self {
            entry: clathra_syscall,
            context: Cell::new(ptr::null_mut()),
            kernel_stack: Cell::new(0),
            target: Cell::new(0),
            resume: Cell::new(0),
            returns_to: Cell::new(0),
            fault: Cell::new(None),
            in_guest: AtomicBool::new(false),
            kicked: AtomicBool::new(false),
        }
    }

    /// Runs guest code until it needs the kernel.
    ///
    /// # Safety
    /// `self` is at the calling thread's `gs` base.
    #[inline]
    pub unsafe fn run(&self, context: &mut Context, peek: Peek<'_>) -> Exit {
        let rip = context.registers.rip;
        let mut target = if rip == self.returns_to.get() { self.resume.get() } else { rip };
        loop {
            // SAFETY: the entry code restores the kernel's stack and callee-saved registers.
            let reason = u64::from(unsafe { clathra_enter(context, target) });
            let rip = &mut context.registers.rip;
            if reason == JUMPED {
                self.returns_to.set(*rip);
                return Exit::Syscall { trapped: false };
            }
            if reason == TRAPPED {
                return Exit::Syscall { trapped: true };
            }
            *rip = rewrite::original_address(peek, *rip);
            let Some(fault) = self.fault.take() else {
                self.kicked.store(false, Relaxed);
                return Exit::Interrupt;
            };
            match (fault.signal == Signal::ILL).then(|| rewrite::continuation(peek, *rip)) {
                Some(Some(moved)) => target = moved,
                _ => return Exit::Fault(fault),
            }
        }
    }

    /// Whether a thread that was stopped with these registers was running guest code.
    pub fn was_in_guest(&self, stopped: &Registers) -> bool {
        let entry_code = address_of(clathra_leaving)..address_of(clathra_entry_end);
        self.in_guest.load(Relaxed) && !entry_code.contains(&stopped.rip)
    }

    /// Whether it was leaving the kernel for guest code, and past its last check for interrupts.
    pub fn was_leaving(stopped: &Registers) -> bool {
        (address_of(clathra_leaving)..address_of(clathra_syscall)).contains(&stopped.rip)
    }

    /// Makes a thread that [was leaving](Self::was_leaving) return to the kernel when it resumes.
    pub fn cancel_entry(stopped: &mut Registers) {
        (stopped.rip, stopped.rflags) = (address_of(clathra_abandon), KERNEL_FLAGS);
    }

    /// Makes a thread that [was in guest code](Self::was_in_guest) enter the kernel when it goes
    /// on.
    pub fn divert(&self, stopped: &mut Registers, exit: Exit) {
        let context = self.context.get();
        // SAFETY: `run` is still waiting for the entry code to return, and lent it this context.
        unsafe { (*context).registers = *stopped };
        self.returns_to.set(0);
        self.resume.set(0);
        stopped.rax = match exit {
            Exit::Syscall { .. } => TRAPPED,
            Exit::Interrupt => INTERRUPTED,
            Exit::Fault(fault) => {
                self.fault.set(Some(fault));
                FAULTED
            }
        };
        stopped.r11 = context.addr() as u64;
        stopped.rsp = self.kernel_stack.get();
        (stopped.rip, stopped.rflags) = (address_of(clathra_diverted), KERNEL_FLAGS);
    }
}

pub fn thread_pointer() -> u64 {
    let address;
    // SAFETY: the launcher has checked that the host allows this instruction.
    unsafe { asm!("rdfsbase {}", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

/// Sets the guest's `fs` base, which must be a canonical address.
pub fn set_thread_pointer(address: u64) {
    // SAFETY: the image never uses `fs`.
    unsafe { asm!("wrfsbase {}", in(reg) address, options(nomem, nostack, preserves_flags)) };
}

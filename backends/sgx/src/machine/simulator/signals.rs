//! The signal handler, through which a thread leaves a simulated enclave.
//!
//! It stands in front of every handler that the process has, since those expect the host's FS and
//! stack. It may itself be interrupted anywhere, and so may the way in: a signal that does not find
//! the enclave's own code running puts everything back as it was.

use std::arch::{asm, global_asm};
use std::ffi::c_int;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, PoisonError};
use std::{mem, ptr};

use libc::{siginfo_t, ucontext_t};
use sgx_isa::Enclu;

use super::exception::{Exception, vector};
use super::intercept;
use super::registers::{Context, Registers, State, flags};
use super::thread::{self, Bases, ENCLAVE, HOST, Thread};
use super::trap::Trap;
use crate::machine::transition::INTERRUPT;

/// The signals that an instruction can raise.
const FAULTS: [c_int; 6] =
    [libc::SIGILL, libc::SIGSYS, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGTRAP];
const SIGNALS: usize = 65;

/// The handlers that the process had.
static DISPLACED: [AtomicUsize; SIGNALS] = [const { AtomicUsize::new(libc::SIG_DFL) }; SIGNALS];

global_asm!(
    include_str!("switch.s"),
    SELECTOR = const offset_of!(Thread, selector),
    HOST_STACK = const offset_of!(Thread, host_stack),
    RFLAGS = const offset_of!(Registers, rflags),
    RIP = const offset_of!(Registers, rip),
    FS = const offset_of!(Registers, fs),
    GS = const offset_of!(Registers, gs),
    ENCLAVE = const ENCLAVE,
    PLAIN_FLAGS = const flags::ALWAYS,
    on_signal = sym on_signal,
);

unsafe extern "C" {
    fn clathra_sgx_handler();
}

/// Installs the handler wherever it is missing. Gives the addresses of the C library's code that
/// returns from one, whose system call must never trap.
pub fn install_handler() -> Range<usize> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let ours = clathra_sgx_handler as *const () as usize;
    for signal in 1..SIGNALS as c_int {
        let mut action = action_of(signal);
        let displaced = mem::replace(&mut action.sa_sigaction, ours);
        if displaced == ours {
            continue;
        } else if FAULTS.contains(&signal) {
            // With the mask left alone, the handler need not return through the kernel.
            // SAFETY: zeros are the empty set.
            action.sa_mask = unsafe { mem::zeroed() };
            action.sa_flags = libc::SA_NODEFER;
        } else if signal == INTERRUPT {
            action.sa_flags = libc::SA_RESTART;
        } else if matches!(displaced, libc::SIG_DFL | libc::SIG_IGN) {
            continue;
        }
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        DISPLACED[signal as usize].store(displaced, Relaxed);
        // SAFETY: the handler does for host code what the old one did.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    let restorer = action_of(INTERRUPT).sa_restorer.map_or(0, |restorer| restorer as usize);
    restorer..restorer + 16
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: it only reads. Zeros, which stay if the signal is reserved, are the default action.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// The kernel ends a process whose thread faults with the signal blocked.
pub fn unblock() {
    // SAFETY: zeros are the empty set, and the signals are valid.
    unsafe {
        let mut set = mem::zeroed();
        for signal in FAULTS {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, ptr::null_mut());
    }
}

/// # Safety
///
/// Only the kernel calls it.
unsafe extern "C" fn on_signal(signal: c_int, info: &mut siginfo_t, found: &mut ucontext_t) {
    let Some(thread) = Thread::above(&found.uc_stack) else { return pass_on(signal, info, found) };
    let bases = Bases::current();
    let selector = thread.selector.swap(HOST, Relaxed);
    // SAFETY: they are the host's.
    unsafe { thread.host_bases.install() };
    if signal == INTERRUPT {
        thread.interrupted.store(true, Relaxed);
    }

    let trap = trap(signal, info, found);
    let is_fault = !matches!(trap, Trap::Signal);
    let rip = found.uc_mcontext.gregs[libc::REG_RIP as usize] as u64;
    let context = thread.context.get();
    // SAFETY: the context is the handler's while the selector is the enclave's.
    if selector == HOST || !(is_fault || unsafe { (*context).bounds.contains(&rip) }) {
        pass_on(signal, info, found);
        thread.selector.store(selector, Relaxed);
        // SAFETY: nothing follows but the return to the code that had them.
        return unsafe { bases.install() };
    }

    // SAFETY: as above.
    let context = unsafe { &mut *context };
    save_context(found, bases, context);
    thread.trap.set(trap);
    if is_fault {
        let (stack, landing) = (thread.host_stack.get(), thread::landing());
        // SAFETY: no frame on this stack has anything to drop, and the mask is as it was.
        unsafe { asm!("mov rsp, {}", "jmp {}", in(reg) stack, in(reg) landing, options(noreturn)) }
    }
    make_synthetic(found, context, thread);
    pass_on(signal, info, found);
}

fn trap(signal: c_int, info: &siginfo_t, found: &ucontext_t) -> Trap {
    let register = |name: c_int| found.uc_mcontext.gregs[name as usize];
    let is_sent = info.si_code <= 0;
    if is_sent || !FAULTS.contains(&signal) {
        return Trap::Signal;
    } else if signal == libc::SIGSYS {
        return Trap::SystemCall;
    }
    let vector = register(libc::REG_TRAPNO) as u8;
    let address = if vector == vector::PAGE_FAULT { register(libc::REG_CR2) as u64 } else { 0 };
    Trap::Exception(Exception { vector, error_code: register(libc::REG_ERR) as u32, address })
}

fn save_context(found: &ucontext_t, Bases { fs, gs }: Bases, context: &mut Context) {
    let saved = found.uc_mcontext.gregs.map(|value| value as u64);
    let [r8, r9, r10, r11, r12, r13, r14, r15, rest @ ..] = saved;
    let [rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags, ..] = rest;
    context.registers = Registers {
        rax,
        rcx,
        rdx,
        rbx,
        rsp,
        rbp,
        rsi,
        rdi,
        r8,
        r9,
        r10,
        r11,
        r12,
        r13,
        r14,
        r15,
        rflags,
        rip,
        fs,
        gs,
        ..Registers::default()
    };
    context.has_state = true;
    let state = found.uc_mcontext.fpregs.cast();
    // SAFETY: the kernel's frame holds every feature of XCR0 that the simulator offers.
    unsafe { State::copy(state, &mut context.state, context.xsave_size, context.xfrm) };
}

/// Replaces the enclave's state by what an asynchronous exit leaves, which returns to the host.
fn make_synthetic(found: &mut ucontext_t, context: &Context, thread: &Thread) {
    let registers = &mut found.uc_mcontext.gregs;
    registers[..libc::REG_EFL as usize].fill(0);
    for (name, value) in [
        (libc::REG_RAX, Enclu::EResume as u64),
        (libc::REG_RBX, context.tcs),
        (libc::REG_RCX, thread::landing()),
        (libc::REG_RIP, thread::landing()),
        (libc::REG_RSP, thread.host_stack.get()),
        (libc::REG_EFL, flags::ALWAYS),
    ] {
        registers[name as usize] = value as i64;
    }
    let state = found.uc_mcontext.fpregs.cast::<State>();
    // SAFETY: as in `save_context`.
    unsafe {
        for part in State::parts(context.xsave_size) {
            state.cast::<u8>().add(part.start).write_bytes(0, part.len());
        }
        (*state).control_word = 0x037f;
        (*state).mxcsr = 0x1fb0;
        (*state).in_use &= !context.xfrm;
    }
}

/// Does what the process would have done with the signal. It is never inlined, so that no use of
/// thread-local storage can move to where FS is the enclave's.
#[inline(never)]
fn pass_on(signal: c_int, info: &mut siginfo_t, found: &mut ucontext_t) {
    type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut ucontext_t);
    match DISPLACED[signal as usize].load(Relaxed) {
        _ if signal == INTERRUPT => {}
        libc::SIG_IGN if info.si_code <= 0 => {}
        // SAFETY: it ends the process, as the signal of a fault does by default.
        libc::SIG_DFL | libc::SIG_IGN => unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        },
        handler => {
            let were_trapped = intercept::are_instructions_trapped();
            // If these fail, nothing has ever been trapped.
            let _ = intercept::instructions(false);
            // SAFETY: the kernel too passes all three arguments to either kind of handler.
            unsafe { mem::transmute::<usize, Handler>(handler)(signal, info, found) };
            let _ = intercept::instructions(were_trapped);
        }
    }
}

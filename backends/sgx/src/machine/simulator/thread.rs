//! A host thread that runs enclave code, from a set of registers to the next trap.
//!
//! The enclave owns FS and GS, so the signal handler cannot use thread-local storage. It finds the
//! [`Thread`] just above the alternate stack that it runs on.

use std::arch::{asm, global_asm};
use std::cell::{Cell, OnceCell};
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};
use std::{io, mem, ptr};

use super::frame::{Registers, State, flags};
use super::trap::{Exception, Trap};
use super::{forbid, signals};
use crate::machine::Error;
use crate::machine::memory::{Mapping, PAGE};

/// The values of Syscall User Dispatch's selector, which also says whose code is running.
pub const HOST: u8 = 0;
const ENCLAVE: u8 = 1;

/// The length of the alternate stack. It is odd enough to tell ours from any other.
const STACK: usize = (256 << 10) + 0x5c0;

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
    on_signal = sym signals::on_signal,
);

unsafe extern "C" {
    fn clathra_sgx_switch(thread: *const (), registers: *const (), state: *const (), xfrm: u64);
    fn clathra_sgx_landing();
}

/// Where the host goes on after any exit: the return address and the AEP.
pub fn landing() -> u64 {
    clathra_sgx_landing as *const () as u64
}

/// The processor's state inside an enclave.
pub struct Context {
    pub registers: Registers,
    pub state: State,
    /// EENTER loads none.
    pub has_state: bool,
    pub xfrm: u64,
    pub xsave_size: usize,
    pub bounds: Range<u64>,
    pub tcs: u64,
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
    /// Sets the calling thread up, if this is its first time.
    pub fn with<T>(work: impl FnOnce(&Self, &mut Context) -> Result<T, Error>) -> Result<T, Error> {
        thread_local!(static HOME: OnceCell<Home> = const { OnceCell::new() });
        HOME.with(|cell| {
            let home = match cell.get() {
                Some(home) => home,
                None => Home::new().map(|home| cell.get_or_init(|| home))?,
            };
            // SAFETY: both are initialised and this thread's own, and `work` does not come back here.
            unsafe { work(&*home.thread, &mut *home.context) }
        })
    }

    /// The thread that has this alternate stack, if it is one of ours.
    pub fn above(stack: &libc::stack_t) -> Option<&'static Self> {
        // SAFETY: `Home` puts it there, and takes the stack away before the memory.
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
        forbid::instructions(true)?;
        // SAFETY: the caller's promise. The handler comes back as if the call had returned.
        unsafe {
            let (registers, state) = (&raw const (*context).registers, &raw const (*context).state);
            clathra_sgx_switch(ptr::from_ref(self).cast(), registers.cast(), state.cast(), xfrm);
        }
        forbid::instructions(false)?;
        Ok(self.trap.get())
    }
}

/// A guard page, the alternate stack, the [`Thread`] and the [`Context`].
struct Home {
    thread: *mut Thread,
    context: *mut Context,
    _memory: Mapping,
}

impl Home {
    fn new() -> Result<Self, Error> {
        let context_at = (STACK + size_of::<Thread>()).next_multiple_of(align_of::<Context>());
        let memory = Mapping::stack(PAGE + (context_at + size_of::<Context>()) as u64)?;
        let bottom = memory.pointer().wrapping_byte_add(PAGE as usize);
        let home = Self {
            thread: bottom.wrapping_byte_add(STACK).cast(),
            // Zeros are a valid one.
            context: bottom.wrapping_byte_add(context_at).cast(),
            _memory: memory,
        };
        let stack = libc::stack_t { ss_sp: bottom, ss_flags: 0, ss_size: STACK };
        // SAFETY: all is within the mapping, and dropping `home` undoes it.
        let selector = unsafe {
            home.thread.write(Thread {
                selector: HOST.into(),
                interrupted: false.into(),
                host_bases: Bases::current(),
                host_stack: 0.into(),
                context: home.context.into(),
                trap: Trap::Signal.into(),
            });
            if libc::sigaltstack(&stack, ptr::null_mut()) != 0 {
                return Err(Error::host("set a signal stack")(io::Error::last_os_error()));
            }
            &raw const (*home.thread).selector
        };
        let restorer = signals::take_over();
        signals::unblock();
        forbid::system_calls(Some((restorer, selector)))
            .map_err(Error::host("trap system calls"))?;
        Ok(home)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        // Neither can fail: the arguments are fixed, and the stack is not in use.
        let _ = forbid::system_calls(None);
        // SAFETY: zeros are a valid `stack_t`, and the call only takes the stack away.
        unsafe {
            let none = libc::stack_t { ss_flags: libc::SS_DISABLE, ..mem::zeroed() };
            libc::sigaltstack(&none, ptr::null_mut());
        }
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

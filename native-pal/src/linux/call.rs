//! System calls to the host. The seccomp list in the launcher names each one that is used.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::Ordering::Relaxed;

use libos_base::abi::{Errno, Result, nr};
use libos_base::pal::{Handle, RawHandle};

use super::stack::local;
use super::thread::thread_main;
use crate::x86::cpu::Cpu;

global_asm!(
    include_str!("call.s"),
    KICKED = const offset_of!(Cpu, kicked),
    EINTR = const Errno::INTR.raw(),
    CLONE = const nr::clone,
    EXIT = const nr::exit,
    SIGRETURN = const nr::rt_sigreturn,
    thread_main = sym thread_main,
);

unsafe extern "C" {
    pub fn clathra_interruptible(number: u32, arguments: &[u64; 6]) -> i64;
    pub fn clathra_committed();
    pub fn clathra_interrupted();
    pub fn clathra_clone(
        flags: u64,
        stack: u64,
        id: *mut i32,
        alive: *mut u32,
        argument: u64,
    ) -> i64;
    pub fn clathra_restorer();
    pub fn clathra_restorer_end();
}

/// Something that fits in a register.
pub trait Word {
    fn word(self) -> u64;
}

macro_rules! words {
    ($($integer:ty),*) => {
        $(impl Word for $integer {
            fn word(self) -> u64 {
                self as u64
            }
        })*
    };
}

words!(i32, u32, i64, u64, usize);

impl<T: ?Sized> Word for *const T {
    fn word(self) -> u64 {
        self.cast::<()>().expose_provenance() as u64
    }
}

impl<T: ?Sized> Word for *mut T {
    fn word(self) -> u64 {
        self.cast_const().word()
    }
}

impl Word for RawHandle {
    fn word(self) -> u64 {
        self.0.into()
    }
}

impl Word for &Handle {
    fn word(self) -> u64 {
        self.raw().word()
    }
}

/// Makes a host call, by name. `host!(how: name, …)` makes it through `call::how`.
macro_rules! host {
    ($how:ident: $name:ident $(, $argument:expr)* $(,)?) => {
        $crate::linux::call::$how(
            libos_base::abi::nr::$name,
            $crate::linux::call::six([$($crate::linux::call::Word::word($argument)),*]),
        )
    };
    ($name:ident $(, $argument:expr)* $(,)?) => {
        host!(plain: $name $(, $argument)*)
    };
}

#[inline]
pub fn six<const N: usize>(given: [u64; N]) -> [u64; 6] {
    core::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

/// A call from a thread whose `gs` is not set yet, which therefore is not counted.
///
/// # Safety
/// The arguments are what the call expects, and its effect breaks nothing that Rust relies on.
#[inline]
pub unsafe fn early(number: u32, [a, b, c, d, e, f]: [u64; 6]) -> Result<u64> {
    let result;
    // SAFETY: the caller vouches for the call, which changes only the registers named.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") i64::from(number) => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack, preserves_flags),
        );
    }
    Errno::check(result)
}

/// # Safety
/// As for [`early`].
#[inline]
pub unsafe fn plain(number: u32, arguments: [u64; 6]) -> Result<u64> {
    local().slot.host_calls.bump();
    // SAFETY: the caller vouches for the call.
    unsafe { early(number, arguments) }
}

/// A call that an interrupt ends with `EINTR`.
///
/// # Safety
/// As for [`early`].
pub unsafe fn interruptible(number: u32, arguments: [u64; 6]) -> Result<u64> {
    let local = local();
    local.slot.host_calls.bump();
    // SAFETY: the caller vouches for the call.
    let result = Errno::check(unsafe { clathra_interruptible(number, &arguments) });
    if result == Err(Errno::INTR) {
        local.cpu.kicked.store(false, Relaxed);
    }
    result
}

/// An [`interruptible`] call during which the thread holds no lock.
///
/// # Safety
/// As for [`early`].
pub unsafe fn waiting(number: u32, arguments: [u64; 6]) -> Result<u64> {
    // SAFETY: the caller vouches for the call.
    local().slot.at_rest(|| unsafe { interruptible(number, arguments) })
}

/// The handle that a call has just made.
pub fn new_handle(result: Result<u64>) -> Result<Handle> {
    match result {
        Ok(number) => Ok(Handle::own(RawHandle(number as u32))),
        // The host's table is the whole sandbox's, as Linux's file table is the whole system's.
        Err(Errno::MFILE) => Err(Errno::NFILE),
        Err(error) => Err(error),
    }
}

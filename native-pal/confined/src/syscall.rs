//! Host system calls by name, with typed arguments. The launcher's seccomp list has each one.

use core::arch::asm;

pub use libos_base::abi::nr;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Handle, RawHandle};

/// `syscall!(function => name, arguments…)` passes `function` a call's number and its six registers.
#[macro_export]
macro_rules! syscall {
    ($function:expr => $name:ident $(, $argument:expr)* $(,)?) => {
        $function(
            $crate::syscall::nr::$name,
            $crate::syscall::six([$($crate::syscall::Word::word($argument)),*]),
        )
    };
}

/// Makes a call as the process `P` does. `host!(how: name, …)` makes it through `P::how`.
macro_rules! host {
    ($how:ident: $($call:tt)*) => { syscall!(P::$how => $($call)*) };
    ($($call:tt)*) => { syscall!(P::plain => $($call)*) };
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

#[inline]
pub fn six<const N: usize>(given: [u64; N]) -> [u64; 6] {
    core::array::from_fn(|index| given.get(index).copied().unwrap_or(0))
}

/// The `syscall` instruction.
///
/// # Safety
/// The arguments are what the call expects, and its effect breaks nothing that Rust relies on.
#[inline]
pub unsafe fn raw(number: u32, [a, b, c, d, e, f]: [u64; 6]) -> Result<u64> {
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

/// The handle that a call has just made.
///
/// # Safety
/// `result` is that of a call which returns a new descriptor.
pub unsafe fn new_handle(result: Result<u64>) -> Result<Handle> {
    match result {
        // SAFETY: nothing else has the descriptor yet.
        Ok(number) => Ok(unsafe { Handle::from_raw(RawHandle(number as u32)) }),
        // The host's table is the whole sandbox's, as Linux's file table is the whole system's.
        Err(Errno::MFILE) => Err(Errno::NFILE),
        Err(error) => Err(error),
    }
}

//! The one thing that the bridge needs from below.

use libos_core::abi::{Errno, Result};

/// A thread's handle on a kernel that speaks the x86-64 Linux ABI.
pub trait Kernel: Send + 'static {
    /// Makes the system call `number`, one of [`libos_core::abi::nr`], and returns its raw result.
    ///
    /// # Safety
    ///
    /// An argument that the call takes as a pointer is an address in this process, and the memory
    /// there must be fit for all that the call does to it.
    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64;
}

/// [`Kernel::call`] with only the arguments that count.
///
/// # Safety
///
/// As for [`Kernel::call`].
#[inline(always)]
pub(crate) unsafe fn call<const N: usize>(
    kernel: &impl Kernel,
    number: u32,
    args: [usize; N],
) -> Result<u64> {
    let mut all = [0; 6];
    all[..N].copy_from_slice(&args);
    // SAFETY: the caller's promise.
    Errno::check(unsafe { kernel.call(number, all) })
}

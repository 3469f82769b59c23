//! The [`Kernel`] trait: a raw system call, which is all that the bridge needs from below.

use libos_base::abi::fs::Fd;
use wasmtime::{Engine, Module};

/// A thread's handle on a kernel that speaks the x86-64 Linux ABI.
pub trait Kernel: 'static {
    /// Whether a sandbox confines Wasmtime too. Only then may a guest have a shared memory, for
    /// which Wasmtime makes no promise of security.
    const IS_SANDBOXED: bool = true;

    /// Makes the system call `number`, one of [`libos_base::abi::nr`], and returns its raw result.
    ///
    /// # Safety
    ///
    /// An argument that the call takes as a pointer is an address in this process, and the memory
    /// there must be fit for all that the call does to it.
    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64;

    /// The status of a process that has ended with its guest still running. Every call then fails.
    fn exit_status(&self) -> Option<u8> {
        None
    }

    /// The code of the wasm file that is open as `file`, if it has been compiled for `engine`.
    fn cached_module(&self, _engine: &Engine, _file: Fd) -> Option<Module> {
        None
    }
}

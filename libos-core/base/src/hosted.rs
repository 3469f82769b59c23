//! A process of a kernel that is linked into this program, as the wasm bridge sees it.
//!
//! Through this trait the bridge needs none of the kernel's code, so an edit to the kernel does not
//! compile it again.
#![allow(unsafe_code)]

use alloc::vec::Vec;

use crate::abi::Result;
use crate::pal::{ExecError, Outcome};

pub trait HostedProcess: Send + Sync {
    /// Makes one of the system calls of x86-64 Linux. Once the process has ended, all are `ESRCH`.
    ///
    /// # Safety
    ///
    /// An argument that the call takes as a pointer is null, or an address in this process, and the
    /// memory there must be fit for all that the call does to it, now or when the process ends.
    unsafe fn call(&self, number: u32, arguments: [u64; 6]) -> Result<u64>;

    /// The contents of the policy's program, found as `execve` would. All but wasm is `ENOEXEC`.
    fn read_program(&self) -> Result<Vec<u8>, ExecError>;

    /// Ends the process with `status`, unless it has ended already, and says how it has.
    fn exit(&self, status: u8) -> Outcome;

    /// How the process has ended, if it has.
    fn outcome(&self) -> Option<&Outcome>;
}

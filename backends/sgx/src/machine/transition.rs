//! The ways in and out of an enclave: EENTER, ERESUME, EEXIT and asynchronous exits (AEX).

use super::error::Error;

/// The host signal that makes a thread leave its enclave with [`Stop::Interrupted`]. It does
/// nothing to a thread that is outside, or on its way in or out.
pub const INTERRUPT: i32 = libc::SIGURG;

/// A way into an enclave.
#[derive(Clone, Copy)]
pub enum Entry {
    /// EENTER, with `rdi`, `rsi`, `rdx`, `r8`, `r9` and `r10`.
    Enter([u64; 6]),
    Resume,
}

impl Entry {
    pub fn refused(self, reason: &'static str) -> Error {
        let instruction = if matches!(self, Self::Resume) { "ERESUME" } else { "EENTER" };
        Error::Refused { instruction, reason }
    }
}

/// Why a thread is back from an enclave.
///
/// The last two are asynchronous exits, which use up an SSA frame until ERESUME. They can
/// come at any CSSA, so also while the enclave handles an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// EEXIT, with `rdi`, `rsi`, `rdx`, `r8` and `r9`.
    Exited([u64; 5]),
    /// An exception. The saved `rip` is at the instruction, even for `int3`.
    Faulted,
    /// The signal [`INTERRUPT`].
    Interrupted,
}

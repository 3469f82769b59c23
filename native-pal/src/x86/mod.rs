//! x86-64 system call entry and exit, for both PALs. Linux's counterpart is `arch/x86/entry`.

#[cfg(any(feature = "image", feature = "enclave"))]
pub(crate) mod cpu;
#[cfg(any(feature = "image", feature = "enclave"))]
pub(crate) mod fpu;
pub mod rewrite;

//! The PALs for ELF guests: x86-64 system call entry and rewriting, the Linux PAL and the SGX PAL.
//!
//! With the `image` feature this crate is a whole program, the picoprocess image, and with
//! `enclave` it is the enclave image. Neither has a libc or thread-local storage, since `fs` is the
//! guest's: per-thread state hangs off `gs`.
#![no_std]
// Proving that the kernel is `Send` walks every type that it holds.
#![recursion_limit = "256"]

extern crate alloc;

pub mod x86;

#[cfg(any(feature = "image", feature = "enclave"))]
mod image;
#[cfg(feature = "image")]
mod linux;
#[cfg(feature = "enclave")]
mod sgx;

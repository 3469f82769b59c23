//! What runs beside an ELF guest: x86-64 entry and rewriting, and the Linux PAL.
//!
//! With the `image` feature this crate is a whole program, the picoprocess image. It has no libc
//! and no thread-local storage, since `fs` is the guest's: its own per-thread state hangs off `gs`.
#![no_std]

extern crate alloc;

pub mod client;
pub mod enclave;
pub mod protocol;
pub mod x86;

#[cfg(feature = "image")]
mod image;
#[cfg(feature = "image")]
mod linux;

//! What runs beside an ELF guest: x86-64 entry and rewriting, and the Linux PAL.
#![no_std]

extern crate alloc;

#[cfg(feature = "image")]
mod bare;
pub mod protocol;

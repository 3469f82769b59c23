//! What the kernel and its hosts share, so that a host can name a type without compiling the
//! kernel.
//!
//! Each module imports only those above it in this list:
//!
//! 1. [`abi`]: Linux's numbers, flags and layouts
//! 2. [`protected`]: the stored formats of vaults, trusted mounts and bundles
//! 3. [`policy`]: what a sandbox may see and do
//! 4. [`pal`]: what the kernel needs from a host
//! 5. [`binfmt`], [`engine`] and [`hosted`]: how a program's format is told, and how wasm reaches a
//!    kernel
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

pub mod abi;
pub mod binfmt;
pub mod engine;
pub mod hosted;
pub mod pal;
pub mod policy;
pub mod protected;

//! Clathra's kernel: Linux semantics over a narrow platform abstraction layer.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

pub mod abi;
pub mod pal;
pub mod policy;
pub mod sync;

//! Guest memory, which the kernel reaches only by copying, as Linux does with `copy_from_user`.
//!
//! Another thread may change it at any moment, and it may not be in this address space at all, so
//! no Rust reference ever points into it. Everything here acts on the calling thread's guest.
//!
//! This module uses `unsafe` because the PAL takes only guest addresses. The rest of the kernel
//! makes a [`Ptr`] only from an argument of a system call, from what it has read through one, or
//! from an address that it has mapped for the guest. It never makes one from its own pointers.
#![allow(unsafe_code)]

mod buffer;
mod pointer;

pub use buffer::{MAX_TRANSFER, Sink, Source};
pub use pointer::{Ptr, Str};

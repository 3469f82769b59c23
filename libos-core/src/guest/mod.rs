//! Guest memory, which the kernel reaches only by copying.
//!
//! Another thread may change it at any moment, and it may not be in this address space at all, so
//! no Rust reference ever points into it. Everything here acts on the calling thread's guest.

mod buffer;
mod pointer;

pub use buffer::{MAX_TRANSFER, Sink, Source};
pub use pointer::{Ptr, Str};

//! What an enclave, its signer and its untrusted half agree on.
//!
//! A sandbox is a *root* enclave, which holds the kernel and the first process, and a *satellite*
//! for each further address space. All have the same measurement. They reach the host, and each
//! other, through the [`Commons`].

mod calls;
mod charter;
mod commons;
mod doorbell;
mod layout;

pub use calls::*;
pub use charter::*;
pub use commons::*;
pub use doorbell::*;
pub use layout::*;

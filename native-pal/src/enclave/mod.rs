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

/// The version of all that a host must know to run an enclave: the [`Commons`], [`Call`]s,
/// [`Exit`]s, [`Welcome`], and where the workers are.
///
/// A signed manifest brings its own image, and must run in every later release. So a release that
/// changes any of these takes a new number, and goes on serving the old ones.
pub const INTERFACE: u32 = 2;

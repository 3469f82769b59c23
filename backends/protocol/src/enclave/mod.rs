//! The enclave-host ABI: what an enclave, its signer and its untrusted runtime agree on.
//!
//! A sandbox is a *root* enclave, which holds the kernel and the first process, and a *child
//! enclave* for each further address space. All have the same measurement. They reach the host, and
//! each other, through the [`UntrustedMemory`].

mod doorbell;
mod layout;
mod measured_config;
mod ocall;
mod untrusted_memory;

pub use doorbell::*;
pub use layout::*;
pub use measured_config::*;
pub use ocall::*;
pub use untrusted_memory::*;

/// The version of all that a host must know to run an enclave: the [`UntrustedMemory`], [`Call`]s,
/// [`Exit`]s, [`BootParams`], and where the workers are.
///
/// A signed manifest brings its own image, and must run in every later release. So a release that
/// changes any of these takes a new number, and goes on serving the old ones.
pub const INTERFACE: u32 = 2;

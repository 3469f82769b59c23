//! Entering and leaving x86-64 guest code, on any host.

#[cfg(any(feature = "image", feature = "enclave"))]
pub(crate) mod cpu;
#[cfg(any(feature = "image", feature = "enclave"))]
pub(crate) mod fpu;
pub mod rewrite;

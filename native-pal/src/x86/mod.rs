//! Entering and leaving x86-64 guest code, on any host.

#[cfg(feature = "image")]
pub(crate) mod cpu;
#[cfg(feature = "image")]
pub(crate) mod fpu;
pub mod rewrite;

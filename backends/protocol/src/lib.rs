//! The wire formats of the two trust boundaries, for the code on both sides of each.
//!
//! [`monitor`] is between a sandbox and its monitor, and [`enclave`] between an enclave and its
//! host.
#![no_std]

extern crate alloc;

pub mod enclave;
pub mod monitor;

//! The messages that cross a boundary, for the code on both sides of it.
//!
//! [`monitor`] is between a sandbox and its monitor, and [`enclave`] between an enclave and its host.
#![no_std]

extern crate alloc;

pub mod enclave;
pub mod monitor;

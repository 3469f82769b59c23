//! Clathra as a library, and as the `clathra` command.
//!
//! [`add_to_linker`] gives a program's own `wasmtime::Linker` WASI preview 1, and a [`Wasi`] serves
//! one guest under a [`Policy`]. Only Wasmtime and Clathra's kernel confine such a guest: see
//! `docs/embedding.md`. [`Domains`] lets the program's own code call untrusted libraries.
//!
//! Within, options, a manifest or a `Policy` make a `Request`, which says what the user asked for. A
//! `Plan` fills in every default from this host, and a backend runs it.
#![forbid(unsafe_code)]

#[cfg(feature = "command")]
mod arguments;
#[cfg(feature = "command")]
mod bundle;
#[cfg(feature = "command")]
mod checkpoint;
#[cfg(feature = "command")]
mod commands;
#[cfg(feature = "command")]
mod consent;
#[cfg(feature = "embed")]
mod embed;
#[cfg(feature = "command")]
mod enclave;
#[cfg(feature = "command")]
mod gramine;
#[cfg(feature = "command")]
mod keys;
#[cfg(feature = "command")]
mod learning;
#[cfg(feature = "command")]
mod signing;

#[cfg(feature = "embed")]
pub use wasi_bridge::domain::{Fault, Function, Value};

#[cfg(feature = "command")]
#[doc(hidden)]
pub use crate::commands::command;
#[cfg(feature = "embed")]
pub use crate::embed::{
    Builder, Domains, Error, KillSwitch, Policy, Wasi, add_to_linker, exit_status,
};

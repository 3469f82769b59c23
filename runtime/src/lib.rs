//! Clathra as a library, and as the `clathra` command.
//!
//! [`add_to_linker`] gives a program's own `wasmtime::Linker` WASI preview 1, and a [`Wasi`] serves
//! one guest under a [`Policy`]. Only Wasmtime and Clathra's kernel confine such a guest: see
//! `docs/embedding.md`. [`Domains`] lets the program's own code call untrusted libraries.
//!
//! Command-line options, a manifest or a `Policy` make a request. The `clathra-manifest` crate turns
//! that into a plan, and a backend runs it.
#![forbid(unsafe_code)]
#![cfg(feature = "embed")]

#[cfg(feature = "command")]
mod arguments;
#[cfg(feature = "command")]
mod commands;
mod embed;

pub use wasi_bridge::domain::{Fault, Function, Value};

#[cfg(feature = "command")]
#[doc(hidden)]
pub use crate::commands::command;
pub use crate::embed::{
    Builder, Domains, Error, KillSwitch, Policy, Wasi, add_to_linker, exit_status,
};

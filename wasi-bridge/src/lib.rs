//! WebAssembly guests as processes of Clathra's kernel.
//!
//! The bridge turns a guest's imports into Linux system calls, and needs only a [`Kernel`] on which
//! to make them. [`preview1`] holds the imports, and [`command`] runs a module with them. [`engine`]
//! is the program that does so inside a sandbox, and [`compiler`] the one that fills the cache of
//! compiled code. The engine also runs components, and gives a module WALI and threads, all of which
//! need a process of their own. [`hosted`] runs a module on a kernel in this very process.
//! [`domain`] isolates the libraries that a program calls.
#![cfg_attr(not(feature = "engine"), allow(dead_code, reason = "the engine uses the rest"))]

mod adapt;
pub mod command;
pub mod compiler;
#[cfg(feature = "engine")]
mod component;
pub mod domain;
#[cfg(feature = "engine")]
pub mod engine;
mod error;
pub mod hosted;
#[cfg(feature = "engine")]
pub mod imports;
mod invoke;
mod kernel;
mod memory;
mod message;
mod preflight;
pub mod preview1;
#[cfg(feature = "engine")]
pub mod progress;
mod source;
mod syscalls;
#[cfg(feature = "engine")]
mod wali;

pub use error::LoadError;
pub use kernel::Kernel;

//! WebAssembly guests as processes of Clathra's kernel.
//!
//! The bridge turns a guest's imports into Linux system calls, and needs only a [`Kernel`] on which
//! to make them. [`preview1`] holds the imports, and [`command`] runs a module with them. [`engine`]
//! is the program that does so inside a sandbox, and [`compiler`] the one that fills the cache of
//! compiled code. The engine also runs components, and gives a module WALI and threads, all of which
//! need a process of their own.

mod adapt;
pub mod command;
pub mod compiler;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod component;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub mod engine;
mod error;
mod kernel;
mod memory;
pub mod preview1;
mod syscalls;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod wali;

pub use error::LoadError;
pub use kernel::Kernel;

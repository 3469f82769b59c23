//! Clathra's hosted backend: the kernel, linked into an ordinary process.
//!
//! [`Host`] is a PAL that runs no native guest code, and confines nothing: the kernel alone applies
//! the policy. The process is someone else's, so nothing here sets a signal's action or the umask,
//! or closes a descriptor that it was not given. A [`Process`] is a kernel for one guest, and [`job`]
//! runs one for the command.
// Proving that the kernel is `Send` walks every type that it holds.
#![recursion_limit = "256"]

pub mod job;
mod pal;
mod process;
mod setup;

pub use self::pal::{Host, Scope, install};
pub use self::process::{Error, Process, Statistics};
pub use self::setup::{RootError, open_roots, standard_streams, stream};

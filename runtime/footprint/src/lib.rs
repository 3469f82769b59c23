//! The Linux APIs that an x86-64 program can use, found without running it.
//!
//! An [`Analyser`] reads each ELF file once, into a graph of its functions and data. It then
//! links a program's objects as the loader would, marks all that its roots reach, and works back
//! from each `syscall` instruction to the constants that it is given. [`packages`] sums footprints
//! up over a Debian system.
//!
//! Every file is untrusted, and all work on one has a limit.
#![forbid(unsafe_code)]

mod analyser;
mod api;
mod elf;
mod file;
mod graph;
mod link;
mod names;
pub mod packages;
mod program;
mod survey;
mod values;
mod x86;

pub use libos_core::{Support, support};

pub use self::analyser::{Analyser, Failure};
pub use self::api::{Api, Vector};
pub use self::file::{Error, read};
pub use self::program::Program;
pub use self::survey::{Footprint, Question, Unresolved};

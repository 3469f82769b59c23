//! The host I/O of a process under the seccomp filter: a picoprocess, or an enclave host.
//!
//! This is the one place that decides which PAL calls are host system calls, and which are requests
//! to the monitor. A handle is a file descriptor. There is no libc in a picoprocess, so the calls
//! are made by the `syscall` instruction.
#![no_std]

extern crate alloc;

#[macro_use]
pub mod syscall;

mod confined;
mod directories;
mod inotify;
mod metadata;
pub mod monitor;
mod sockets;
mod streams;
mod supervisor;
mod waiting;

pub use self::confined::{Confined, Process};

//! The x86-64 Linux ABI as data: numbers, flags and layouts, with no behaviour.

pub mod context;
pub mod dirent;
mod errno;
pub mod fs;
pub mod inotify;
pub mod ipc;
pub mod lock;
pub mod memory;
pub mod net;
pub mod nr;
pub mod poll;
pub mod signal;
pub mod stat;
pub mod terminal;
pub mod time;
pub mod xattr;

pub use errno::{Errno, Result};

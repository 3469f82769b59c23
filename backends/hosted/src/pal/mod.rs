//! The hosted PAL. A handle is the number of a close-on-exec descriptor.
//!
//! A guest's addresses are this process's own. They are trusted only during a system call, whose
//! caller has vouched for its pointers. At any other time every address is `EFAULT`.

mod directories;
mod host;
mod inotify;
mod machine;
mod memory;
mod resolver;
mod scope;
mod sockets;
mod streams;
mod supervisor;
mod syscall;
mod threads;
mod transfer;

pub use self::directories::FLAGS;
pub use self::host::{Host, install};
pub use self::scope::Scope;
pub use self::syscall::own;

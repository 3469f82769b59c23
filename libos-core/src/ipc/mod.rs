//! Interprocess communication: pipes, POSIX message queues and System V IPC.

pub mod mqueue;
pub mod pipe;
pub mod ring;
pub mod sysv;

//! The ways in which processes talk to each other.

pub mod mqueue;
pub mod pipe;
pub mod ring;
pub mod sysv;

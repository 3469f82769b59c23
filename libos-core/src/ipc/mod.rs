//! The ways in which processes talk to each other.

pub mod pipe;
pub mod ring;

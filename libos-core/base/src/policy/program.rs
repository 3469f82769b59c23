//! What a process runs, as whom, and within which `rlimit`s.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The first process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Program {
    /// A guest path, which is not searched for. A wasm file here needs no execute bit.
    pub path: Vec<u8>,
    /// Starts with `argv[0]`.
    pub args: Vec<Vec<u8>>,
    /// As `NAME=VALUE`.
    pub env: Vec<Vec<u8>>,
    pub cwd: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ResourceLimit {
    /// `RLIMIT_*`
    pub resource: u32,
    pub soft: u64,
    pub hard: u64,
}

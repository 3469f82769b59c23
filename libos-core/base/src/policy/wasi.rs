//! What only a WASI guest is given.

use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// How to serve a `wasi:http` component.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub address: SocketAddr,
    /// How long one instance may run.
    pub deadline: Duration,
    /// How many instances may run at once.
    pub max_requests: u32,
    /// The bytes of memories and tables that one instance may have.
    pub request_memory: u64,
    /// The same, for all instances together.
    pub total_memory: u64,
    /// How many threads may run instances.
    pub max_workers: u32,
}

/// A directory that a WASI guest starts with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preopen {
    /// What the guest is told that it is called.
    pub name: Vec<u8>,
    /// Where it is in the guest's view. A relative path starts at the process's directory.
    pub path: Vec<u8>,
}

//! How much of the machine a whole sandbox may use.

use core::time::Duration;

use serde::{Deserialize, Serialize};

/// The kernel refuses calls that would pass a limit. Only the host sees which pages are in use, and
/// only the host can end a kernel that hangs, so the backend watches `memory` and `time` too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// Bytes in use: guests' own pages, files in memory, and the kernel's heap.
    pub memory: Option<u64>,
    /// Threads count, and so do zombies.
    pub processes: Option<u32>,
    /// By the wall clock.
    pub time: Option<Duration>,
}

/// A limit for which a sandbox was ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Time,
}

impl Limits {
    /// These limits, and those of `defaults` where these set none.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            memory: self.memory.or(defaults.memory),
            processes: self.processes.or(defaults.processes),
            time: self.time.or(defaults.time),
        }
    }
}

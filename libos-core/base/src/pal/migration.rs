//! Checkpoint, restore and split: what a host adds to support them.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Handle;
use crate::abi::{Errno, Result};
use crate::policy::Subset;

pub trait Migration {
    /// Makes the steady clocks go on from these readings. No guest has read them yet.
    fn continue_clocks(&self, from: SteadyClocks);

    /// Whether a page that is not [resident](super::Memory::residency) may yet hold anything.
    fn may_swap(&self) -> bool;

    /// Starts a sandbox under `subset`, from the `image` of one process. It also gets each handle
    /// that is `passed`; or for `None`, one end of a new pair of stream sockets.
    fn split(
        &self,
        subset: Subset,
        image: &Handle,
        passed: &[Option<Arc<Handle>>],
    ) -> Result<ChildSandbox>;
}

/// The most that a new sandbox can be passed.
pub const MAX_PASSED: usize = 64;

/// Readings of the clocks that never go back.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SteadyClocks {
    pub monotonic: Duration,
    pub raw: Duration,
    pub boot: Duration,
}

/// A sandbox that has split from this one.
pub struct ChildSandbox {
    /// A socket with its [`Report`](super::Report)s, in postcard form: `Ready`, and then `Ended`.
    /// Closing it ends that sandbox.
    pub news: Handle,
    /// The other ends of the new pairs, in order.
    pub relays: Vec<Handle>,
}

/// What a sandbox goes on from.
pub struct Arrival {
    pub image: Handle,
    /// The part of `image` that a kernel wrote.
    pub body: Range<u64>,
    /// For a process that has left another sandbox, what it was passed.
    pub passed: Option<Vec<Handle>>,
}

/// Why a sandbox was not saved, or not restored.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckpointError {
    /// Such as `cannot open "/srv/log"`.
    pub what: Option<String>,
    /// `EBADMSG` for an image that no kernel wrote.
    pub error: Option<Errno>,
}

impl CheckpointError {
    pub fn of(what: String) -> Self {
        Self { what: Some(what), error: None }
    }

    /// A process cannot leave its sandbox, because it holds something that cannot go along.
    pub fn busy(what: String) -> Self {
        Self { what: Some(what), error: Some(Errno::BUSY) }
    }
}

impl From<Errno> for CheckpointError {
    fn from(error: Errno) -> Self {
        Self { what: None, error: Some(error) }
    }
}

//! Guest address spaces.
//!
//! The host does the paging. The kernel keeps the map, chooses every address, and so knows what
//! each one means. The map and the host's mappings change together, under the map's lock.

mod regions;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

pub use regions::{Marks, Object, Region};

use crate::fs::Dentry;
use crate::sync::Mutex;

/// What `execve` recorded about the program, for `/proc`.
#[derive(Clone, Default)]
pub struct Program {
    pub executable: Option<Arc<Dentry>>,
    /// The arguments and the environment as they were given, each string with its terminator.
    pub arguments: Arc<[u8]>,
    pub environment: Arc<[u8]>,
    /// Where they were put in guest memory.
    pub argument_range: Range<u64>,
    pub environment_range: Range<u64>,
    pub auxiliary: Arc<[u64]>,
}

pub struct AddressSpace {
    regions: Mutex<regions::Regions>,
    pub program: Mutex<Program>,
}

impl AddressSpace {
    /// Each mapping, with its start, in order.
    pub fn regions(&self) -> Vec<(u64, Region)> {
        self.regions.lock().iter().map(|(start, region)| (start, region.clone())).collect()
    }
}

//! Guest address spaces, like Linux's `mm_struct`.
//!
//! The host does the paging. The kernel keeps the map, chooses every address, and so knows what
//! each one means. The map and the host's mappings change together, under the map's lock.

mod madvise;
mod mmap;
mod mremap;
mod rewrite;
pub mod saved;
mod text_cache;
mod vma;

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;

pub use mmap::{Contents, Mapping, Placement, pages};
pub use text_cache::TextCache;
pub use vma::{Object, VmFlags, Vma};

use crate::abi::Result;
use crate::abi::fs::FileId;
use crate::abi::memory::Protection;
use crate::event::aio::AioContext;
use crate::exec::Format;
use crate::fs::{Dentry, WriteCountGuard};
use crate::pal::{Backing, machine};
use crate::sync::Mutex;

/// `/proc/sys/vm/max_map_count`. It leaves the host's default some room for the kernel's own.
pub const MAX_VMAS: usize = 65_000;

/// What `execve` recorded about the program.
#[derive(Clone)]
pub struct Program {
    pub executable: Option<Arc<Dentry>>,
    /// The arguments and the environment as they were given, each string with its terminator.
    pub arguments: Arc<[u8]>,
    pub environment: Arc<[u8]>,
    /// Where they were put in guest memory. Some formats put them nowhere.
    pub argument_range: Range<u64>,
    pub environment_range: Range<u64>,
    pub auxiliary: Arc<[u64]>,
    /// The stack pointer at the entry point.
    pub stack_start: u64,
    pub format: Format,
    /// Keeps the executable from being written.
    pub _running: Option<Arc<WriteCountGuard>>,
    /// Whether it has registered for `membarrier`.
    pub uses_barriers: bool,
}

impl Default for Program {
    /// The default `Arc` of a slice keeps its count in a `static`, of which each picoprocess has
    /// its own copy. One that was made in one picoprocess and dropped in another would free that.
    fn default() -> Self {
        Self {
            executable: None,
            arguments: Vec::new().into(),
            environment: Vec::new().into(),
            argument_range: 0..0,
            environment_range: 0..0,
            auxiliary: Vec::new().into(),
            stack_start: 0,
            format: Format::default(),
            _running: None,
            uses_barriers: false,
        }
    }
}

/// Linux's `mm_struct`.
pub struct AddressSpace {
    map: Mutex<Map>,
    pub program: Mutex<Program>,
    /// The contexts of asynchronous I/O, by number.
    pub aio_contexts: Mutex<BTreeMap<u64, Arc<AioContext>>>,
    /// How many threads, of any process, run in it.
    pub users: AtomicUsize,
}

#[derive(Clone, Default)]
struct Map {
    vmas: vma::VmaTree,
    /// From the start of the heap to the program break.
    heap: Range<u64>,
    /// Mappings with no address of their own go below this.
    ceiling: u64,
    /// Where the search for room starts: nothing has been freed above it.
    frontier: u64,
    /// Where it goes on if there is no room near the frontier: below the lowest place that it
    /// found.
    bottom: u64,
    stack_top: u64,
    /// `MCL_FUTURE`
    lock_future: bool,
    sites: rewrite::Sites,
}

impl AddressSpace {
    /// The map of a space that has nothing in it, and one user.
    pub fn new(stack_top: u64, ceiling: u64) -> Self {
        let map = Map { ceiling, frontier: ceiling, bottom: ceiling, stack_top, ..Map::default() };
        Self::with(map, Program::default())
    }

    fn with(map: Map, program: Program) -> Self {
        let (map, program) = (Mutex::new(map), Mutex::new(program));
        Self { map, program, aio_contexts: Mutex::default(), users: 1.into() }
    }

    /// Each mapping, with its start, in order.
    pub fn vmas(&self) -> Vec<(u64, Vma)> {
        self.map.lock().vmas.iter().map(|(start, vma)| (start, vma.clone())).collect()
    }

    /// The shared object that `address` is in, and its offset there.
    pub fn shared_location(&self, address: u64) -> Option<(FileId, u64)> {
        let map = self.map.lock();
        let (start, vma) = map.vmas.find(address).filter(|(_, vma)| vma.is_shared())?;
        Some((vma.object.as_ref()?.id, vma.offset + (address - start)))
    }

    /// Calls `start` with the map for a copy of this space, which cannot change until it returns.
    pub fn fork<T>(&self, start: impl FnOnce(Self) -> T) -> T {
        let map = self.map.lock();
        let program = self.program.lock().clone();
        start(Self::with(map.clone(), program))
    }

    /// Drops, in a new copy, what a child does not inherit.
    pub fn settle_after_fork(&self) -> Result {
        let mut map = self.map.lock();
        map.lock_future = false;
        let special = VmFlags::LOCKED | VmFlags::DONT_FORK | VmFlags::WIPE_ON_FORK;
        let marked = map.vmas.iter().filter(|(_, vma)| vma.vm_flags.intersects(special));
        let marked: Vec<(Range<u64>, VmFlags, Protection)> =
            marked.map(|(start, vma)| (start..vma.end, vma.vm_flags, vma.protection)).collect();
        for (range, vm_flags, protection) in marked {
            map.vmas.update(range.clone(), |vma| vma.vm_flags -= VmFlags::LOCKED);
            if vm_flags.contains(VmFlags::DONT_FORK) {
                map.unmap(range)?;
            } else if vm_flags.contains(VmFlags::WIPE_ON_FORK) {
                machine().map(range, protection, false, Backing::Zeros { reserve: false })?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_program_shares_no_count_with_another() {
        let programs = [Program::default(), Program::default()];
        for Program { arguments, environment, auxiliary, .. } in &programs {
            assert_eq!([arguments, environment].map(Arc::strong_count), [1, 1]);
            assert_eq!(Arc::strong_count(auxiliary), 1);
        }
    }
}

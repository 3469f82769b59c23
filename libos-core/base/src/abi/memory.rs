//! Pages and mappings.

use linux_raw_sys::general as linux;

pub const PAGE_SIZE: u64 = 4096;

/// The start of the page that holds `address`.
pub const fn page_down(address: u64) -> u64 {
    address & !(PAGE_SIZE - 1)
}

/// The first page boundary at or after `address`, if there is one.
pub const fn page_up(address: u64) -> Option<u64> {
    address.checked_next_multiple_of(PAGE_SIZE)
}

bitflags::bitflags! {
    /// `PROT_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Protection: u32 {
        const READ = linux::PROT_READ;
        const WRITE = linux::PROT_WRITE;
        const EXEC = linux::PROT_EXEC;
    }

    /// `MAP_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MapFlags: u32 {
        const SHARED = linux::MAP_SHARED;
        const PRIVATE = linux::MAP_PRIVATE;
        const FIXED = linux::MAP_FIXED;
        const ANONYMOUS = linux::MAP_ANONYMOUS;
        const LOW_2G = 0x40;
        const GROWSDOWN = linux::MAP_GROWSDOWN;
        const DENYWRITE = linux::MAP_DENYWRITE;
        const EXECUTABLE = linux::MAP_EXECUTABLE;
        const LOCKED = linux::MAP_LOCKED;
        const NORESERVE = linux::MAP_NORESERVE;
        const POPULATE = linux::MAP_POPULATE;
        const NONBLOCK = linux::MAP_NONBLOCK;
        const STACK = linux::MAP_STACK;
        const HUGETLB = linux::MAP_HUGETLB;
        const FIXED_NOREPLACE = linux::MAP_FIXED_NOREPLACE;
    }

    /// `MREMAP_*`
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RemapFlags: u32 {
        const MAYMOVE = linux::MREMAP_MAYMOVE;
        const FIXED = linux::MREMAP_FIXED;
        const DONTUNMAP = linux::MREMAP_DONTUNMAP;
    }
}

impl Protection {
    pub const READ_WRITE: Self = Self::READ.union(Self::WRITE);
    pub const READ_EXEC: Self = Self::READ.union(Self::EXEC);
}

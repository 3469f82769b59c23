//! Resource limits (`rlimit`s). They are the kernel's own, and never reach the host.

use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use super::{Capability, Credentials};
use crate::abi::{Errno, Result};
use crate::sync::Mutex;

/// `RLIMIT_*`
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u32)]
#[allow(dead_code, reason = "a guest names them by number")]
pub enum Resource {
    CpuTime = linux::RLIMIT_CPU,
    FileSize = linux::RLIMIT_FSIZE,
    Data = linux::RLIMIT_DATA,
    Stack = linux::RLIMIT_STACK,
    Core = linux::RLIMIT_CORE,
    ResidentSet = linux::RLIMIT_RSS,
    Processes = linux::RLIMIT_NPROC,
    OpenFiles = linux::RLIMIT_NOFILE,
    LockedMemory = linux::RLIMIT_MEMLOCK,
    AddressSpace = linux::RLIMIT_AS,
    Locks = linux::RLIMIT_LOCKS,
    PendingSignals = linux::RLIMIT_SIGPENDING,
    MessageQueues = linux::RLIMIT_MSGQUEUE,
    Nice = linux::RLIMIT_NICE,
    RealTimePriority = linux::RLIMIT_RTPRIO,
    RealTimeSlice = linux::RLIMIT_RTTIME,
}

/// `struct rlimit`
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

impl Limit {
    /// `RLIM_INFINITY`
    pub const NONE: u64 = u64::MAX;
}

pub struct Limits(pub(super) Mutex<[Limit; linux::RLIM_NLIMITS as usize]>);

impl Limits {
    /// `/proc/sys/fs/nr_open`: the highest limit on open files that anyone may set.
    pub const MOST_FILES: u64 = 1 << 20;

    /// The limits of the first process, in a sandbox that can hold `handles` host objects.
    pub fn initial(handles: u64) -> Self {
        let limits = Self(Mutex::new([Limit { soft: Limit::NONE, hard: Limit::NONE }; _]));
        let files = handles.min(Self::MOST_FILES);
        for (resource, soft, hard) in [
            (Resource::Stack, 8 << 20, Limit::NONE),
            (Resource::Core, 0, Limit::NONE),
            (Resource::Processes, 32768, 32768),
            (Resource::OpenFiles, files.min(65536), files),
            (Resource::LockedMemory, 8 << 20, 8 << 20),
            (Resource::PendingSignals, 32768, 32768),
            (Resource::MessageQueues, 819_200, 819_200),
            (Resource::Nice, 0, 0),
            (Resource::RealTimePriority, 0, 0),
        ] {
            limits.set(resource, Limit { soft, hard });
        }
        limits
    }

    pub fn get(&self, resource: Resource) -> Limit {
        self.0.lock()[resource as usize]
    }

    pub fn set(&self, resource: Resource, limit: Limit) {
        self.0.lock()[resource as usize] = limit;
    }

    /// Sets a limit if `who` may, and returns the old one.
    pub fn change(&self, resource: Resource, new: Limit, who: &Credentials) -> Result<Limit> {
        let current = &mut self.0.lock()[resource as usize];
        if new.soft > new.hard {
            return Err(Errno::INVAL);
        }
        if resource == Resource::OpenFiles && new.hard > Self::MOST_FILES {
            return Err(Errno::PERM);
        }
        if new.hard > current.hard {
            who.require(Capability::SYS_RESOURCE)?;
        }
        Ok(core::mem::replace(current, new))
    }
}

impl Clone for Limits {
    fn clone(&self) -> Self {
        Self(Mutex::new(*self.0.lock()))
    }
}

//! The state that WASI has for a descriptor and the kernel does not: a preopen's name, and rights.
//!
//! Most descriptors have no entry. An entry is removed before its descriptor is closed, so it never
//! applies to a file that another thread opens under the same number.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use libos_base::abi::fs::Fd;

use super::rights::RightSets;

#[derive(Default)]
pub struct FdState {
    /// For a preopen, what it is called.
    pub name: Option<Vec<u8>>,
    /// What is left, if the guest has given up rights.
    pub limit: Option<RightSets>,
}

/// The entries of one process.
#[derive(Default)]
pub struct FdStates {
    by_fd: Mutex<BTreeMap<Fd, FdState>>,
    /// Whether any limit was ever set. Few guests set one, and the rest check rights without a
    /// lock.
    limited: AtomicBool,
    /// The standard streams that the guest has made non-blocking, for itself alone.
    non_blocking: [AtomicBool; 3],
}

impl FdStates {
    pub fn name(&self, fd: Fd) -> Option<Vec<u8>> {
        self.lock().get(&fd)?.name.clone()
    }

    pub fn is_preopen(&self, fd: Fd) -> bool {
        self.lock().get(&fd).is_some_and(|state| state.name.is_some())
    }

    pub fn set_name(&self, fd: Fd, name: &[u8]) {
        self.lock().entry(fd).or_default().name = Some(name.to_vec());
    }

    #[inline]
    pub fn limit(&self, fd: Fd) -> Option<RightSets> {
        if !self.limited.load(Ordering::Relaxed) {
            return None;
        }
        self.lock().get(&fd)?.limit
    }

    pub fn set_limit(&self, fd: Fd, limit: RightSets) {
        self.limited.store(true, Ordering::Relaxed);
        self.lock().entry(fd).or_default().limit = Some(limit);
    }

    /// Holds `child`, which was opened or accepted through `parent`, to what `parent` may hand
    /// down.
    pub fn inherit(&self, parent: Fd, child: Fd) {
        if let Some(RightSets { inheriting, .. }) = self.limit(parent) {
            self.set_limit(child, RightSets { base: inheriting, inheriting });
        }
    }

    #[inline]
    pub fn is_non_blocking(&self, fd: Fd) -> bool {
        self.non_blocking.get(fd.0 as usize).is_some_and(|flag| flag.load(Ordering::Relaxed))
    }

    /// Notes the flag if `fd` is a standard stream, and says whether it is one.
    pub fn set_non_blocking(&self, fd: Fd, on: bool) -> bool {
        let flag = self.non_blocking.get(fd.0 as usize);
        flag.inspect(|flag| flag.store(on, Ordering::Relaxed)).is_some()
    }

    pub fn remove(&self, fd: Fd) -> Option<FdState> {
        self.set_non_blocking(fd, false);
        self.lock().remove(&fd)
    }

    /// Gives `to` the entry of `from`, in place of its own.
    pub fn renumber(&self, from: Fd, to: Fd) {
        self.remove(to);
        if let Some(state) = self.remove(from) {
            self.lock().insert(to, state);
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Fd, FdState>> {
        self.by_fd.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

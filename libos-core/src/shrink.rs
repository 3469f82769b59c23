//! Shrinkers: what the kernel does when the host allows it no more handles.
//!
//! All of a sandbox's processes share one limit. Caches give their handles up before a guest's call
//! fails, as Linux's shrinkers give up memory.

use alloc::format;

use crate::Kernel;
use crate::abi::{Errno, Result};
use crate::pal::{Report, host_io, machine};

/// Other threads may take the handles that have been freed.
const ATTEMPTS: usize = 4;

impl Kernel {
    /// Closes the handles that only a cache needs. The caller holds no lock.
    pub(crate) fn shrink(&self) {
        self.dentries.clear();
        let roots = self.mounts.lock().clone();
        roots.iter().for_each(|root| root.inode.shrink());
        self.text_cache.clear();
        self.handles.clear();
        self.tmpfs.shrink();
    }

    /// Makes again, with the caches empty, a call that has failed with `ENFILE` and done nothing.
    #[cold]
    pub(crate) fn retry_with_more_handles<T>(&self, call: impl Fn() -> Result<T>) -> Result<T> {
        let _bypass = self.handles.bypass();
        for _ in 0..ATTEMPTS {
            self.shrink();
            match call() {
                Err(Errno::NFILE) => {}
                outcome => return outcome,
            }
        }
        if self.handles.is_first_exhaustion() {
            host_io().report(Report::Warning(format!(
                "the sandbox has used all of its {} host descriptors; raise the hard limit on open \
                 files (`ulimit -Hn`, or `LimitNOFILE=` for a service)",
                machine().resources().handles
            )));
        }
        Err(Errno::NFILE)
    }
}

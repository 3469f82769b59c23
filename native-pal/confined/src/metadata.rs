//! `chmod`, `chown` and `utimensat`, for a process that may make them itself.

use libos_base::abi::fs::{Change, NewTime};
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::pal::Handle;
use linux_raw_sys::general as linux;

use crate::{Confined, Process};

impl<P: Process> Confined<P> {
    /// Changes the file at `path` from `at`, or with no path `at` itself. `ENOSYS` if the filter
    /// refuses, which leaves the change to the monitor.
    ///
    /// # Safety
    /// `path` is a C string.
    pub(crate) unsafe fn change_directly(
        at: &Handle,
        path: Option<*const u8>,
        flags: u32,
        change: Change,
    ) -> Result {
        if !P::changes_metadata() {
            return Err(Errno::NOSYS);
        }
        let (name, flags) = match path {
            Some(path) => (path, flags),
            None => (c"".as_ptr().cast(), linux::AT_EMPTY_PATH),
        };
        // SAFETY: the name is a C string, and the times outlive each call.
        let changed = unsafe {
            match change {
                Change::Mode(mode) => host!(fchmodat2, at, name, mode, flags),
                Change::Owner { uid, gid } => {
                    let [uid, gid] = [uid, gid].map(|id| id.unwrap_or(u32::MAX));
                    host!(fchownat, at, name, uid, gid, flags)
                }
                Change::Times { accessed, modified } => {
                    let times = [timespec(accessed), timespec(modified)];
                    // This form is the quicker, but takes no `O_PATH` descriptor.
                    match path.is_none().then(|| host!(utimensat, at, 0, times.as_ptr())) {
                        None | Some(Err(Errno::BADF)) => {
                            host!(utimensat, at, name, times.as_ptr(), flags)
                        }
                        Some(outcome) => outcome,
                    }
                }
            }
        };
        changed.map(drop)
    }
}

fn timespec(time: NewTime) -> Timespec {
    match time {
        NewTime::Keep => Timespec { seconds: 0, nanos: linux::UTIME_OMIT.into() },
        NewTime::Now => Timespec { seconds: 0, nanos: linux::UTIME_NOW.into() },
        NewTime::At(time) => time,
    }
}

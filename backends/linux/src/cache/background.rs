//! Finishes a compilation that `--timeout` has cut short. Otherwise a module that takes longer to
//! compile than its limit could never start.
//!
//! A fork of the monitor compiles the module again, under the compiler's own limits, and then ends.
//! It is in a session of its own, and holds none of the caller's descriptors.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::PoisonError;

use super::{Cache, Job};
use crate::limits::deadline;

impl Cache {
    /// Returns whether there was such a compilation.
    pub fn finish_in_background(&self) -> bool {
        let job = self.unfinished.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(job) = job else { return false };
        // SAFETY: the C library makes its allocator fit for the child. The other threads are waiting
        // for the compiler, and the child takes none of the locks that they hold.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let outcome = detach(&job).and_then(|()| self.make(&job));
            // SAFETY: the rest of the command is the parent's to do.
            unsafe { libc::_exit(outcome.is_err().into()) }
        }
        child > 0
    }
}

fn detach(job: &Job) -> io::Result<()> {
    rustix::process::setsid()?;
    deadline::clear();
    let null = File::options().read(true).write(true).open("/dev/null")?.into_raw_fd();
    let module = job.module.as_raw_fd() as u32;
    // SAFETY: whatever owns another descriptor is never used or dropped in this process.
    unsafe {
        for stream in 0..=2 {
            libc::dup2(null, stream);
        }
        libc::syscall(libc::SYS_close_range, 3, module - 1, 0);
        libc::syscall(libc::SYS_close_range, module + 1, u32::MAX, 0);
    }
    std::env::set_current_dir("/")?;
    (&job.module).rewind()
}

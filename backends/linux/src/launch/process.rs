//! Picoprocess 0 as its parent sees it: made, watched, killed and reaped.

use std::convert::Infallible;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;

use host_os::checked;
use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid,
};

use super::failure::{Failure, step};
use crate::process_group::is_in_group;

const STACK_SIZE: usize = 64 * 1024;

/// The leader of a process group that nothing can leave. Dropping it kills the group.
pub struct Process {
    pid: Pid,
    /// Readable once the process has ended.
    pidfd: OwnedFd,
    reaped: bool,
}

type Body<'a> = &'a mut dyn FnMut() -> Result<(), Failure>;

impl Process {
    /// Runs `body` in a new process, and returns when that has executed a program or ended.
    ///
    /// As after `vfork`, `body` runs in this process's memory, which saves copying page tables.
    /// It starts with every signal blocked. It must not allocate, since it may be killed while it
    /// holds a lock, nor leave behind a value that owns one of its descriptors.
    pub(super) fn spawn(namespaces: c_int, body: Body<'_>) -> Result<Self, Failure> {
        extern "C" fn enter(shared: *mut c_void) -> c_int {
            // SAFETY: this is `shared` below, whose thread is suspended until we exec or exit.
            let (body, result) = unsafe { &mut *shared.cast::<(Body<'_>, Result<(), Failure>)>() };
            *result = body();
            0
        }

        let mut shared: (Body<'_>, Result<(), Failure>) = (body, Ok(()));
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_SIZE / size_of::<u128>());
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
        let mut pidfd: c_int = -1;
        let pid = with_signals_blocked(|| {
            let (top, shared) = (stack.as_mut_ptr_range().end.cast(), (&raw mut shared).cast());
            // SAFETY: `CLONE_VFORK` suspends this thread for as long as the child uses its memory.
            let pid =
                unsafe { libc::clone(enter, top, flags | namespaces, shared, &raw mut pidfd) };
            checked(pid).map(|()| Pid::from_raw(pid).expect("a child's PID is positive"))
        });
        // SAFETY: `pidfd` is from the same call.
        let process = unsafe { Self::adopt(pid, pidfd, namespaces) }?;
        shared.1.map(|()| process)
    }

    /// Makes a copy of this process, which has one thread, and returns when that has run `confine`.
    /// If that succeeds, the copy goes on to `body`.
    ///
    /// `confine` starts with every signal blocked. It must keep open the descriptor that it is
    /// given, but may move it.
    pub(super) fn copy(
        namespaces: c_int,
        confine: impl FnOnce(&mut RawFd) -> Result<(), Failure>,
        body: &dyn Fn() -> Infallible,
    ) -> Result<Self, Failure> {
        let (failures, theirs) = pipe_with(PipeFlags::CLOEXEC).map_err(step("make a pipe"))?;
        let mut pidfd: c_int = -1;
        let pid = with_signals_blocked(|| {
            let flags = libc::CLONE_PIDFD | libc::SIGCHLD | namespaces;
            // SAFETY: as after `fork`, the child has a copy of the one thread and all its memory.
            let pid = unsafe { libc::syscall(libc::SYS_clone, flags, 0, &raw mut pidfd, 0, 0) };
            checked(pid)?;
            Ok(Pid::from_raw(pid as i32).unwrap_or_else(|| {
                let mut theirs = theirs.as_raw_fd();
                let confined = confine(&mut theirs);
                // SAFETY: the pointer is to a whole `Failure`, and the pipe is not used again.
                unsafe {
                    if let Err(failure) = confined {
                        libc::write(theirs, (&raw const failure).cast(), size_of::<Failure>());
                        libc::_exit(libc::EXIT_FAILURE);
                    }
                    libc::close(theirs);
                }
                match body() {}
            }))
        });
        // SAFETY: `pidfd` is from the same call.
        let process = unsafe { Self::adopt(pid, pidfd, namespaces) }?;
        drop(theirs);
        let mut failure = [MaybeUninit::<u8>::uninit(); size_of::<Failure>()];
        let read = || rustix::io::read(&failures, &mut failure).map(|(filled, _)| filled.len());
        match retry_on_intr(read).map_err(step("wait for a new process"))? {
            0 => Ok(process),
            // SAFETY: the copy wrote it whole, before any code ran there that is not trusted, and
            // its statics are at the same addresses.
            _ => Err(unsafe { failure.as_ptr().cast::<Failure>().read_unaligned() }),
        }
    }

    /// # Safety
    /// If there is a `pid`, the `clone` that made it has made `pidfd` too, which nothing else owns.
    unsafe fn adopt(
        pid: Result<Pid, Errno>,
        pidfd: RawFd,
        namespaces: c_int,
    ) -> Result<Self, Failure> {
        let pid = pid.map_err(|error| match error {
            // These would stop any process, and are no reason to settle for less confinement.
            Errno::AGAIN | Errno::NOMEM | Errno::MFILE => Failure::Step("start a process", error),
            _ if namespaces != 0 => Failure::Namespaces(error),
            _ => Failure::Step("start a process", error),
        })?;
        // SAFETY: the caller's promise.
        Ok(Self { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, reaped: false })
    }

    /// Its PID, which is also the number of its group.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Whether the host process `pid` is part of the sandbox.
    pub fn leads(&self, pid: Pid) -> bool {
        is_in_group(pid, self.pid)
    }

    /// Kills the whole group, and waits for its leader. Returns how that ended, the first time,
    /// unless the caller ignores `SIGCHLD`.
    pub fn end(&mut self) -> Option<WaitIdStatus> {
        if std::mem::replace(&mut self.reaped, true) {
            return None;
        }
        // There is no group if the process ended before it could make one.
        let _ = kill_process_group(self.pid, Signal::KILL);
        retry_on_intr(|| waitid(WaitId::PidFd(self.as_fd()), WaitIdOptions::EXITED)).ok().flatten()
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}

/// Keeps this process's handlers from running in a child that shares its memory.
fn with_signals_blocked<T>(act: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` initializes `all` before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let result = act();
    // SAFETY: the call above has initialized `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    result
}

//! Gives a sandbox descriptors by `SECCOMP_IOCTL_NOTIF_ADDFD`: see `seccomp_unotify(2)`.
//!
//! In a mount namespace a sandbox changes metadata itself, and a read-only mount stops it. But a
//! file that the monitor has opened is on none of the sandbox's mounts. So the filter refuses those
//! calls for descriptors from [`FOREIGN`] up, and such a file must arrive there. `SCM_RIGHTS` would
//! put it at the lowest free number.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use clathra_protocol::monitor::FOREIGN;
use host_os::checked;
use libc::{seccomp_notif, seccomp_notif_addfd, seccomp_notif_resp};
use rustix::io::{Errno, Result, fcntl_dupfd_cloexec};
use rustix::process::{Resource, getrlimit};

use crate::launch;

/// The most descriptors that wait for one sandbox.
const MAX_WAITING: usize = 256;

/// The least `RLIMIT_NOFILE` that leaves room above [`FOREIGN`]. It is Linux's default.
const MIN_LIMIT: u64 = 4096;

/// Whether a sandbox's filter can have a listener. No two filters of a process can.
pub fn is_available() -> bool {
    // SAFETY: the call takes no pointer.
    let is_unfiltered = || unsafe { libc::prctl(libc::PR_GET_SECCOMP) } == 0;
    static HAS_NO_LISTENER: LazyLock<bool> = LazyLock::new(launch::try_listener);
    getrlimit(Resource::Nofile).maximum.is_none_or(|limit| limit >= MIN_LIMIT)
        && (is_unfiltered() || *HAS_NO_LISTENER)
}

/// The descriptors that one sandbox has yet to collect.
#[derive(Default)]
pub struct ForeignDescriptors {
    listener: OnceLock<OwnedFd>,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    by_ticket: BTreeMap<u64, OwnedFd>,
    next_ticket: u64,
}

impl ForeignDescriptors {
    /// Only the first counts, which comes before any guest has run.
    pub fn set_listener(&self, listener: OwnedFd) {
        let _ = self.listener.set(listener);
    }

    /// It is readable when [`serve`](Self::serve) has work.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.get().map(AsFd::as_fd)
    }

    /// Keeps copies of `descriptors`, if `announce` can tell the sandbox their tickets.
    pub fn offer(
        &self,
        descriptors: &[BorrowedFd<'_>],
        announce: impl FnOnce(Range<u64>) -> Result<()>,
    ) -> Result<()> {
        let mut waiting = self.waiting();
        if waiting.by_ticket.len() + descriptors.len() > MAX_WAITING {
            return Err(Errno::MFILE);
        }
        let copies: Result<Vec<_>> =
            descriptors.iter().map(|it| fcntl_dupfd_cloexec(it, 0)).collect();
        let tickets = waiting.next_ticket..waiting.next_ticket + descriptors.len() as u64;
        let copies = tickets.clone().zip(copies?);
        announce(tickets.clone())?;
        waiting.by_ticket.extend(copies);
        waiting.next_ticket = tickets.end;
        Ok(())
    }

    /// Answers one [`COLLECT`](clathra_protocol::monitor::COLLECT).
    pub fn serve(&self) {
        // SAFETY: the structure is plain numbers, and the host wants them zero.
        let mut call: seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: that is the request's argument. It fails if the caller has been interrupted.
        if unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }.is_ok() {
            let [number, _, ticket, ..] = call.data.args;
            let error = self.install(call.id, ticket, number as u32).err();
            let error = error.map_or(0, |error| -error.raw_os_error());
            let mut response = seccomp_notif_resp { id: call.id, val: 0, error, flags: 0 };
            // SAFETY: likewise.
            let _ = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
        }
    }

    fn install(&self, id: u64, ticket: u64, number: u32) -> Result<()> {
        // The caller was interrupted after it had got the descriptor, and has asked again.
        let Some(descriptor) = self.waiting().by_ticket.remove(&ticket) else { return Ok(()) };
        if number < FOREIGN {
            return Err(Errno::MFILE);
        }
        let mut addition = seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: descriptor.as_raw_fd() as u32,
            newfd: number,
            newfd_flags: 0,
        };
        // SAFETY: that is the request's argument.
        let added = unsafe { self.control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) };
        if added.is_err() {
            self.waiting().by_ticket.insert(ticket, descriptor);
        }
        added
    }

    /// # Safety
    /// `T` is the type of the request's argument.
    unsafe fn control<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<()> {
        let listener = self.listener().ok_or(Errno::BADF)?.as_raw_fd();
        // SAFETY: the caller's promise.
        checked(unsafe { libc::ioctl(listener, request, argument) })
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

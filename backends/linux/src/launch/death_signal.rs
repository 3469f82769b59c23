//! `PR_SET_PDEATHSIG` for a whole process group: a sandbox dies with its monitor, however that
//! ends.
//!
//! The monitor holds both ends of a socket pair, each set to send `SIGKILL` to the sandbox's
//! process group when the other closes. The sandbox holds neither, and cannot leave the group.
//!
//! PID 1 of a namespace ignores a signal that is sent in that way. It gets its parent's death
//! signal instead, which other processes do not inherit, and takes them all with it.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use host_os::checked;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};
use rustix::process::{PidfdFlags, Signal, getpid, pidfd_open, set_parent_process_death_signal};

pub struct DeathSignal {
    ends: [OwnedFd; 2],
    monitor: OwnedFd,
}

impl DeathSignal {
    pub(super) fn new() -> Result<Self> {
        let ends = socketpair(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
        Ok(Self { ends: ends.into(), monitor: pidfd_open(getpid(), PidfdFlags::empty())? })
    }

    /// Called by the new process, once it leads a group, so that it never runs unattached.
    pub(super) fn attach(&self) -> Result<()> {
        for end in &self.ends {
            signal_on_input(end.as_fd(), -getpid().as_raw_pid(), Signal::KILL)?;
        }
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // That came too late if the monitor has died already.
        let mut monitor = [PollFd::new(&self.monitor, PollFlags::IN)];
        match poll(&mut monitor, Some(&Timespec::default()))? {
            0 => Ok(()),
            _ => Err(Errno::SRCH),
        }
    }
}

/// Has the host send `signal` to `owner`, a PID or a negated group, when `socket` gets a message
/// or loses its peer.
pub fn signal_on_input(socket: BorrowedFd<'_>, owner: i32, signal: Signal) -> Result<()> {
    const F_SETSIG: i32 = 10;
    let set = |command, value: i32| {
        // SAFETY: each of the commands below takes an integer.
        checked(unsafe { libc::fcntl(socket.as_raw_fd(), command, value) })
    };
    set(libc::F_SETOWN, owner)?;
    set(F_SETSIG, signal.as_raw())?;
    set(libc::F_SETFL, libc::O_ASYNC)
}

//! Input from the caller's controlling terminal, under Linux's job control (`SIGTTIN`).
//!
//! The host keeps a background job from reading its terminal, but a sandbox is in another session,
//! to which that does not apply. So a sandbox gets no descriptor that can read the terminal. It
//! asks the monitor, which is part of the job.

use std::cell::Cell;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use host_os::metadata::proc_path;
use rustix::fs::{Mode, OFlags, fcntl_getfl, fstat, makedev, open};
use rustix::io::{Errno, Result, read};
use rustix::process::getpid;
use rustix::termios::tcgetpgrp;

use crate::process_group::is_in_group;

/// The host's line discipline holds no more.
const MOST_INPUT: usize = 4096;

pub struct TerminalInput {
    /// A description of our own, which never waits.
    terminal: OwnedFd,
    /// Whether a read has been refused in the background since the last stop.
    pub refused: Cell<bool>,
    /// Whether the host has declined to stop this job for input, as nobody would continue it.
    pub orphaned: Cell<bool>,
}

impl TerminalInput {
    /// `None` unless one of `streams` can read the controlling terminal.
    pub fn among(streams: [BorrowedFd<'_>; 3]) -> Result<Option<Self>> {
        let Some(stream) = streams.into_iter().find(|&stream| reads_terminal(stream)) else {
            return Ok(None);
        };
        let terminal = reopen(stream, OFlags::RDONLY | OFlags::NONBLOCK)?;
        Ok(Some(Self { terminal, refused: false.into(), orphaned: false.into() }))
    }

    /// Answers [`Request::ReadTerminal`](clathra_protocol::monitor::Request::ReadTerminal). With
    /// `SIGTTIN` blocked, the host refuses a read that races with a move to the background.
    pub fn read(&self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length.min(MOST_INPUT)];
        match read(&self.terminal, &mut bytes) {
            Ok(count) => Ok(bytes[..count].into()),
            Err(Errno::IO) if is_in_background(self.terminal.as_fd()) && !self.orphaned.get() => {
                self.refused.set(true);
                Err(Errno::BUSY)
            }
            Err(error) => Err(error),
        }
    }
}

/// Whether another job than this process's is in the foreground of `terminal`.
pub fn is_in_background(terminal: BorrowedFd<'_>) -> bool {
    tcgetpgrp(terminal).is_ok_and(|foreground| !is_in_group(getpid(), foreground))
}

/// Whether `stream` can read this process's controlling terminal.
pub fn reads_terminal(stream: BorrowedFd<'_>) -> bool {
    // SAFETY: the call takes no pointer.
    let answers = unsafe { libc::tcgetsid(stream.as_raw_fd()) } != -1;
    // No other terminal answers, but for the master of a pseudo-terminal.
    let is_master = || fstat(stream).is_ok_and(|status| status.st_rdev == makedev(5, 2));
    answers
        && !is_master()
        && fcntl_getfl(stream).is_ok_and(|flags| !flags.contains(OFlags::WRONLY))
}

/// A descriptor that can do all that `terminal` can, but read.
pub fn without_input(terminal: BorrowedFd<'_>) -> Result<OwnedFd> {
    let flags = fcntl_getfl(terminal)?;
    // With both bits of the access mode set, it serves only for `ioctl` and `poll`.
    let access = if flags.contains(OFlags::RDWR) { OFlags::WRONLY } else { OFlags::ACCMODE };
    reopen(terminal, access | flags & OFlags::NONBLOCK)
}

fn reopen(terminal: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd> {
    let flags = flags | OFlags::NOCTTY | OFlags::CLOEXEC;
    // After `su`, the terminal's own node belongs to another user.
    open(proc_path(terminal), flags, Mode::empty())
        .or_else(|_| open("/dev/tty", flags, Mode::empty()))
}

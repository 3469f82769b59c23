//! The caller's signals, job control and terminal.
//!
//! A sandbox has a session of its own, so the monitor stands in for it as the caller's job.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{iter, mem, ptr};

use libc::{c_int, sigset_t};
use libos_core::abi::signal::Signal;
use libos_core::pal::{Order, Outcome};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{self, getpgrp, getpid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr};

use crate::launch::signal_on_input;

const FORWARDED: [Signal; 9] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::WINCH,
    Signal::TSTP,
    Signal::CONT,
];

/// While this exists, the forwarded signals have no effect on the thread that made it.
pub struct Caller {
    signals: OwnedFd,
    mask_before: sigset_t,
    /// A standard stream that is a terminal, and its settings at the start.
    terminal: Option<(BorrowedFd<'static>, Termios)>,
}

impl Caller {
    pub fn attach() -> io::Result<Self> {
        let terminal = [stdin(), stdout(), stderr()].into_iter().find(IsTerminal::is_terminal);
        let terminal = terminal.and_then(|stream| Some((stream, tcgetattr(stream).ok()?)));
        let forwarded = set_of(&FORWARDED);
        // SAFETY: the set is valid, and a descriptor that the call returns is new.
        let signals = unsafe {
            match libc::signalfd(-1, &forwarded, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        Ok(Self { signals, mask_before: change_mask(libc::SIG_BLOCK, &forwarded), terminal })
    }

    /// Takes the signals that have arrived.
    pub fn orders(&self) -> impl Iterator<Item = Order> {
        iter::from_fn(|| self.next_signal()).filter_map(|info| self.order_for(&info))
    }

    fn next_signal(&self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0_u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.signals, &mut bytes).ok()?;
        // SAFETY: the structure holds only integers.
        Some(unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) })
    }

    fn order_for(&self, info: &libc::signalfd_siginfo) -> Option<Order> {
        let signal = Signal::new(info.ssi_signo as i32).ok()?;
        let from_terminal = info.ssi_code == libc::SI_KERNEL;
        match signal {
            // The sandbox has woken us: see `stop_until_input`.
            Signal::CONT if info.ssi_code > 0 && !from_terminal => None,
            // A shell's `fg` is meant for the whole job.
            Signal::CONT if self.terminal.is_some() => Some(Order::TerminalSignal(signal)),
            // `nohup`, or a script's `&`, has asked that the terminal leave this job alone.
            _ if (from_terminal || signal == Signal::HUP) && is_ignored(signal) => None,
            _ if from_terminal => Some(Order::TerminalSignal(signal)),
            _ => Some(Order::Signal(signal)),
        }
    }

    /// Stops this process, so that the caller's shell sees its job stop. Input on `channels`
    /// continues it too, since another guest may continue the first or need the monitor.
    pub(super) fn stop_until_input(&self, channels: [BorrowedFd<'_>; 3]) -> io::Result<()> {
        let myself = getpid();
        // The stop stays pending for now, and any `SIGCONT` from here on cancels it.
        process::kill_process(myself, process::Signal::TSTP)?;
        for channel in channels {
            signal_on_input(channel, myself.as_raw_pid(), process::Signal::CONT)?;
        }
        let mut inputs = channels.map(|channel| PollFd::from_borrowed_fd(channel, PollFlags::IN));
        let stop = set_of(&[Signal::TSTP]);
        if poll(&mut inputs, Some(&Timespec::default()))? == 0 {
            change_mask(libc::SIG_UNBLOCK, &stop);
            change_mask(libc::SIG_BLOCK, &stop);
        } else {
            // SAFETY: the set and the time are valid. This takes the pending stop away.
            unsafe { libc::sigtimedwait(&stop, ptr::null_mut(), &mem::zeroed()) };
        }
        Ok(channels.into_iter().try_for_each(|channel| fcntl_setfl(channel, OFlags::empty()))?)
    }

    /// Restores the terminal's settings if the guest had no chance to.
    pub(super) fn tidy_after(&self, outcome: &Outcome) {
        // After a broken pipe the settings may be those of a pager.
        let abrupt = match outcome {
            Outcome::Signaled(signal) => *signal != Signal::PIPE,
            Outcome::Failed(_) => true,
            Outcome::Exited(_) | Outcome::NotStarted(_) => false,
        };
        if let Some((terminal, settings)) = self.terminal.as_ref().filter(|_| abrupt) {
            let in_background = tcgetpgrp(terminal).is_ok_and(|group| group != getpgrp());
            if !in_background {
                // The terminal may have hung up.
                let _ = tcsetattr(terminal, OptionalActions::Now, settings);
            }
        }
    }
}

impl AsFd for Caller {
    /// Readable while there are signals to take.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        // These were meant for the guest, and must not replace its exit status.
        while self.next_signal().is_some() {}
        change_mask(libc::SIG_SETMASK, &self.mask_before);
    }
}

fn set_of(signals: &[Signal]) -> sigset_t {
    // SAFETY: all zeros is the empty set, and each number is that of a signal.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal.number());
        }
        set
    }
}

/// Returns the mask as it was.
fn change_mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid action, and with no new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.number(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

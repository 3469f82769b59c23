//! The caller's signals, job control and terminal.
//!
//! A sandbox has a session of its own, so the monitor stands in for it as the caller's job.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};
use std::time::{Duration, Instant};
use std::{iter, mem, ptr};

use libc::{c_int, sigset_t};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, Outcome};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{self, getpid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};

use crate::launch::signal_on_input;
use crate::terminal::{TerminalInput, is_in_background};

/// While this exists, the watched signals have no effect on the thread that made it.
pub struct Caller {
    signals: OwnedFd,
    mask_before: sigset_t,
    /// A standard stream that is a terminal, and its settings at the start.
    terminal: Option<(BorrowedFd<'static>, Termios)>,
    input: Option<TerminalInput>,
    /// Whether the caller has sent `SIGTSTP`, and no `SIGCONT` since.
    asked_to_stop: Cell<bool>,
}

/// What came of an attempt to stop.
#[derive(PartialEq)]
pub(super) enum Stop {
    Over,
    /// It was for the terminal's input, and nobody would have continued the job.
    Declined,
}

impl Caller {
    pub fn attach() -> io::Result<Self> {
        let streams = [stdin(), stdout(), stderr()];
        let input = TerminalInput::among(streams)?;
        let terminal = streams.into_iter().find(IsTerminal::is_terminal);
        let terminal = terminal.and_then(|stream| Some((stream, tcgetattr(stream).ok()?)));
        let watched = watched();
        // SAFETY: the set is valid, and a descriptor that the call returns is new.
        let signals = unsafe {
            match libc::signalfd(-1, &watched, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
                -1 => return Err(io::Error::last_os_error()),
                descriptor => OwnedFd::from_raw_fd(descriptor),
            }
        };
        let mask_before = change_mask(libc::SIG_BLOCK, &watched);
        Ok(Self { signals, mask_before, terminal, input, asked_to_stop: false.into() })
    }

    /// Keeps the watched signals from the calling thread for good, so that another can attach.
    pub fn block_signals() {
        change_mask(libc::SIG_BLOCK, &watched());
    }

    pub(super) fn input(&self) -> Option<&TerminalInput> {
        self.input.as_ref()
    }

    /// Takes the signals that have arrived.
    pub fn commands(&self) -> impl Iterator<Item = Command> {
        iter::from_fn(|| self.next_signal()).filter_map(|info| self.command_for(&info))
    }

    fn next_signal(&self) -> Option<libc::signalfd_siginfo> {
        let mut bytes = [0_u8; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.signals, &mut bytes).ok()?;
        // SAFETY: the structure holds only integers.
        Some(unsafe { ptr::read_unaligned(bytes.as_ptr().cast()) })
    }

    fn command_for(&self, info: &libc::signalfd_siginfo) -> Option<Command> {
        let signal = Signal::new(info.ssi_signo as i32).ok()?;
        let from_terminal = info.ssi_code == libc::SI_KERNEL;
        if matches!(signal, Signal::TSTP | Signal::CONT) {
            self.asked_to_stop.set(signal == Signal::TSTP);
        }
        match signal {
            Signal::XFSZ => None,
            // The sandbox or its deadline has woken us: see `stop_until`.
            Signal::CONT if info.ssi_code > 0 && !from_terminal => None,
            Signal::CONT if info.ssi_code == libc::SI_TIMER => None,
            // A shell's `fg` is meant for the whole job.
            Signal::CONT if self.terminal.is_some() => Some(Command::TerminalSignal(signal)),
            // `nohup`, or a script's `&`, has asked that the terminal leave this job alone.
            _ if (from_terminal || signal == Signal::HUP) && is_ignored(signal) => None,
            _ if from_terminal => Some(Command::TerminalSignal(signal)),
            _ => Some(Command::Signal(signal)),
        }
    }

    /// Whether anyone would know to continue this process, if it stopped.
    pub(super) fn has_job_control(&self) -> bool {
        self.asked_to_stop.get() || File::open("/dev/tty").is_ok()
    }

    /// Stops this process, so that the caller's shell sees its job stop. The `deadline` continues
    /// it too. So does input on `channels`, since another guest may continue the first or need the
    /// monitor.
    pub(super) fn stop_until(
        &self,
        channels: [BorrowedFd<'_>; 3],
        deadline: Option<Instant>,
    ) -> io::Result<Stop> {
        let myself = getpid();
        let wanted = self.input.as_ref().filter(|input| input.refused.take());
        let (signal, stop) = match wanted {
            Some(_) => (process::Signal::TTIN, set_of(&[Signal::TTIN])),
            None => (process::Signal::TSTP, set_of(&[Signal::TSTP])),
        };
        // The stop stays pending for now, and any `SIGCONT` from here on cancels it.
        process::kill_process(myself, signal)?;
        let _wake_up = deadline.map(WakeUp::at).transpose()?;
        for channel in channels {
            signal_on_input(channel, myself.as_raw_pid(), process::Signal::CONT)?;
        }
        let mut inputs = channels.map(|channel| PollFd::from_borrowed_fd(channel, PollFlags::IN));
        let mut outcome = Stop::Over;
        if poll(&mut inputs, Some(&Timespec::default()))? == 0 {
            change_mask(libc::SIG_UNBLOCK, &stop);
            change_mask(libc::SIG_BLOCK, &stop);
            if let Some(input) = wanted.filter(|_| !is_pending(Signal::CONT)) {
                input.orphaned.set(true);
                outcome = Stop::Declined;
            }
        } else {
            // SAFETY: the set and the time are valid. This takes the pending stop away.
            unsafe { libc::sigtimedwait(&stop, ptr::null_mut(), &mem::zeroed()) };
        }
        channels.into_iter().try_for_each(|channel| fcntl_setfl(channel, OFlags::empty()))?;
        Ok(outcome)
    }

    /// Restores the terminal's settings if the guest had no chance to.
    pub(super) fn restore_terminal(&self, outcome: &Outcome) {
        // After a broken pipe the settings may be those of a pager.
        let abrupt = match outcome {
            Outcome::Signaled(signal) => *signal != Signal::PIPE,
            Outcome::Exceeded(_)
            | Outcome::Unsaved(_)
            | Outcome::Failed(_)
            | Outcome::Saved
            | Outcome::NotRestored(_) => true,
            Outcome::Exited(_) | Outcome::NotStarted(_) => false,
        };
        if let Some((terminal, settings)) = &self.terminal
            && abrupt
            && !is_in_background(*terminal)
        {
            // The terminal may have hung up.
            let _ = tcsetattr(terminal, OptionalActions::Now, settings);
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

/// A timer that continues this process.
struct WakeUp(libc::timer_t);

impl WakeUp {
    fn at(deadline: Instant) -> io::Result<Self> {
        // A time of zero would disarm it.
        let left = deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
        // SAFETY: all zeros is valid for both structures, and the timer is used only once it
        // exists.
        unsafe {
            let (mut event, mut time): (libc::sigevent, libc::itimerspec) = mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGCONT);
            time.it_value.tv_sec = left.as_secs() as i64;
            time.it_value.tv_nsec = left.subsec_nanos().into();
            let mut timer = ptr::null_mut();
            if libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) == -1 {
                return Err(io::Error::last_os_error());
            }
            libc::timer_settime(timer, 0, &time, ptr::null_mut());
            Ok(Self(timer))
        }
    }
}

impl Drop for WakeUp {
    fn drop(&mut self) {
        // SAFETY: the timer exists, and nothing else knows of it.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// A sandbox could provoke `SIGXFSZ` by having a large module copied.
fn watched() -> sigset_t {
    set_of(&[&Command::PASSED_ON[..], &[Signal::XFSZ]].concat())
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

fn is_pending(signal: Signal) -> bool {
    let mut pending = set_of(&[]);
    // SAFETY: the set is valid.
    unsafe {
        libc::sigpending(&mut pending);
        libc::sigismember(&pending, signal.number()) == 1
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: all zeros is a valid action, and with no new one the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal.number(), ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

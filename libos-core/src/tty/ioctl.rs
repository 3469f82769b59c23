//! The `ioctl`s that every terminal has, like Linux's `tty_ioctl`.

use alloc::sync::Arc;

use linux_raw_sys::general as linux;
use linux_raw_sys::ioctl::*;
use zerocopy::IntoBytes;

use super::{Terminal, When, job_control};
use crate::abi::terminal::{Termio, Termios};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::Task;

/// The number of the ordinary line discipline, which is the only one.
const N_TTY: u32 = 0;

/// Serves `request` on a file that is open on `terminal`, for reading if `readable`.
pub(super) fn serve(
    task: &Task,
    terminal: Arc<dyn Terminal>,
    readable: bool,
    request: u32,
    argument: u64,
) -> Result {
    let bytes = Ptr::<u8>::new(argument);
    match request {
        TCGETS => bytes.write_array(&terminal.settings()?.as_bytes()[..Termios::OLD_SIZE]),
        TCGETS2 => bytes.cast().write(&terminal.settings()?),
        TCGETA => bytes.cast().write(&Termio::from(terminal.settings()?)),
        TCSETS | TCSETS2 | TCSETA => set(task, &*terminal, request, bytes, When::Now),
        TCSETSW | TCSETSW2 | TCSETAW => set(task, &*terminal, request, bytes, When::Drained),
        TCSETSF | TCSETSF2 | TCSETAF => set(task, &*terminal, request, bytes, When::Flushed),
        // With no serial line to send a break on, all that is left is `tcdrain`.
        TCSBRK | TCSBRKP | TIOCSBRK | TIOCCBRK => {
            job_control::check_change(task, &*terminal)?;
            terminal.set_settings(task, terminal.settings()?, When::Drained)
        }
        // No setting is ever locked.
        TIOCGLCKTRMIOS => bytes.write_array(&[0; Termios::OLD_SIZE]),
        TIOCOUTQ => bytes.cast().write(&0_u32),
        TIOCGWINSZ => bytes.cast().write(&terminal.size()?),
        TIOCGDEV => bytes.cast().write(&(terminal.node().number() as u32)),
        TIOCGETD => bytes.cast().write(&N_TTY),
        TIOCSETD if bytes.cast::<u32>().read()? == N_TTY => Ok(()),
        TIOCSETD => Err(Errno::INVAL),
        // As on a Linux that is built without `LEGACY_TIOCSTI`.
        TIOCSTI => Err(Errno::IO),
        TIOCSCTTY => job_control::acquire(task, terminal, readable, argument as u32 == 1),
        TIOCNOTTY => job_control::renounce(task, &*terminal),
        TIOCGSID => bytes.cast().write(&job_control::own(task, &*terminal)?.session),
        TIOCGPGRP => bytes.cast().write(&job_control::own(task, &*terminal)?.foreground),
        TIOCSPGRP => {
            job_control::check_change(task, &*terminal)
                .map_err(|error| if error == Errno::IO { Errno::NOTTY } else { error })?;
            job_control::set_foreground(task, &*terminal, bytes.cast().read()?)
        }
        _ => Err(Errno::NOTTY),
    }
}

fn set(task: &Task, terminal: &dyn Terminal, request: u32, from: Ptr<u8>, when: When) -> Result {
    job_control::check_change(task, terminal)?;
    let mut settings = terminal.settings()?;
    match request {
        TCSETA | TCSETAW | TCSETAF => settings = settings.with_termio(from.cast().read()?),
        TCSETS2 | TCSETSW2 | TCSETSF2 => settings = from.cast().read()?,
        _ => from.read_into(&mut settings.as_mut_bytes()[..Termios::OLD_SIZE])?,
    }
    terminal.set_settings(task, settings.with_speeds(), when)
}

/// Whether the argument of `TCFLSH` names the input, and whether the output.
pub(super) fn queues(argument: u64) -> Result<(bool, bool)> {
    match argument as u32 {
        linux::TCIFLUSH => Ok((true, false)),
        linux::TCOFLUSH => Ok((false, true)),
        linux::TCIOFLUSH => Ok((true, true)),
        _ => Err(Errno::INVAL),
    }
}

//! The time limit of the whole command.
//!
//! It counts from the command's start, and so covers the work before a launch. A sandbox is ended
//! at it by its `Watchdog`. If the command is still running a little later,
//! because it has yet to launch or is stuck on a full standard error, a timer ends it. That needs
//! no thread, which a launch into a copy of this process would not allow.

use std::ffi::{CString, c_int};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{mem, ptr};

/// How long a kernel gets to commit its vaults, once its guests have been killed at a limit.
pub(super) const COMMIT_TIME: Duration = Duration::from_secs(10);
/// How long after the deadline the command has to end by itself.
const SLACK: Duration = Duration::from_secs(1);
/// How long the message may take to write.
const WRITE_TIME: Duration = Duration::from_millis(100);

static DEADLINE: Mutex<Option<Instant>> = Mutex::new(None);
static STATUS: AtomicI32 = AtomicI32::new(0);
/// A string that is never freed, or null once it is being written.
static MESSAGE: AtomicPtr<libc::c_char> = AtomicPtr::new(ptr::null_mut());

/// Sets the deadline, in place of any earlier one. A command that overruns it exits with `status`,
/// after writing `message` if it can.
pub fn set(deadline: Instant, has_vault: bool, status: u8, message: &str) {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = Some(deadline);
    STATUS.store(status.into(), SeqCst);
    MESSAGE.store(CString::new(message).unwrap_or_default().into_raw(), SeqCst);
    let slack = if has_vault { SLACK + COMMIT_TIME } else { SLACK };
    let left = deadline.saturating_duration_since(Instant::now()).saturating_add(slack);
    let time = |time: Duration| libc::timeval {
        tv_sec: time.as_secs().try_into().unwrap_or(i64::MAX),
        tv_usec: time.subsec_micros().into(),
    };
    let timer = libc::itimerval { it_value: time(left), it_interval: time(WRITE_TIME) };
    // SAFETY: all zeros is a valid action or set, and the handler is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = overrun as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_NODEFER;
        libc::sigaction(libc::SIGALRM, &action, ptr::null_mut());
        let mut alarm = mem::zeroed();
        libc::sigaddset(&mut alarm, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &alarm, ptr::null_mut());
        libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
    }
}

/// For a forked child that is to outlive the command. It has inherited no timer.
pub(crate) fn clear() {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner) = None;
}

pub(crate) fn has_passed() -> bool {
    of_command().is_some_and(|deadline| deadline <= Instant::now())
}

pub(super) fn of_command() -> Option<Instant> {
    *DEADLINE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// If the write waits, the timer's next signal finds nothing left to write.
extern "C" fn overrun(_: c_int) {
    let message = MESSAGE.swap(ptr::null_mut(), SeqCst);
    // SAFETY: the message is a string, and each call is async-signal-safe.
    unsafe {
        if !message.is_null() {
            libc::write(libc::STDERR_FILENO, message.cast(), libc::strlen(message));
        }
        libc::_exit(STATUS.load(SeqCst));
    }
}

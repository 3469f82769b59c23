//! An enclave host's I/O, which is a picoprocess's.
//!
//! It owns its signals, so a call that waits simply blocks. It has no guest memory to lend: that is
//! inside an enclave. All its processes share the channels, so a lock on one must span processes.

use std::os::fd::BorrowedFd;
use std::process;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use clathra_protocol::monitor::{CALLS, MAX_MESSAGE, Notice, SLOW_CALLS};
use confined_io::monitor::on_channel;
use confined_io::{Confined, Process, syscall};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Outcome, Report, Span};
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io;
use rustix::thread::futex;

/// The PAL's host I/O, in the processes of an enclave host.
pub type Io = Confined<HostProcess>;

pub struct HostProcess;

// SAFETY: each call is passed to the host as it stands, and no guest buffer passes.
unsafe impl Process for HostProcess {
    unsafe fn plain(number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the caller vouches for the call.
        unsafe { syscall::raw(number, arguments) }
    }

    fn check_guest_buffer(_: Span) -> Result {
        Err(Errno::FAULT)
    }

    fn with_channel<T>(channel: u32, exchange: impl FnOnce(u64) -> Result<T>) -> Result<T> {
        static CHANNELS: [Channel; 2] = [Channel::new(CALLS), Channel::new(SLOW_CALLS)];
        let channel = &CHANNELS[usize::from(channel == SLOW_CALLS)];
        let _guard = channel.lock()?;
        exchange(u64::from(process::id()) << 32 | u64::from(channel.calls.fetch_add(1, Relaxed)))
    }
}

/// A channel for calls, as one process has it.
struct Channel {
    number: u32,
    /// 1 while a thread has it. Unlike a `Mutex`, it can be waited for until a signal comes.
    busy: AtomicU32,
    calls: AtomicU32,
}

struct ChannelGuard<'a>(&'a Channel);

impl Channel {
    const fn new(number: u32) -> Self {
        Self { number, busy: AtomicU32::new(0), calls: AtomicU32::new(0) }
    }

    fn socket(&self) -> BorrowedFd<'static> {
        // SAFETY: the filter keeps the channels open.
        unsafe { BorrowedFd::borrow_raw(self.number as i32) }
    }

    fn lock(&self) -> Result<ChannelGuard<'_>> {
        while self.busy.swap(1, Acquire) == 1 {
            on_channel(self.number, || {
                match futex::wait(&self.busy, futex::Flags::PRIVATE, 1, None) {
                    Err(io::Errno::INTR) => Err(Errno::INTR),
                    _ => Ok(()),
                }
            })?;
        }
        let guard = ChannelGuard(self);
        // A record lock belongs to a process, and ends if that is killed.
        let lock = || match fcntl_lock(self.socket(), FlockOperation::LockExclusive) {
            Ok(()) => Ok(true),
            // The host sees a deadlock where two threads of each process wait for different channels.
            Err(io::Errno::DEADLK) => Ok(false),
            Err(error) => Err(Errno::from_raw(error.raw_os_error() as u16)),
        };
        while !on_channel(self.number, lock)? {
            std::thread::yield_now();
        }
        Ok(guard)
    }
}

impl Drop for ChannelGuard<'_> {
    fn drop(&mut self) {
        // Neither can fail, on a channel that is always open and a valid address.
        let _ = fcntl_lock(self.0.socket(), FlockOperation::Unlock);
        self.0.busy.store(0, Release);
        let _ = futex::wake(&self.0.busy, futex::Flags::PRIVATE, 1);
    }
}

/// Ends the sandbox with a reason.
pub fn fail(mut reason: String) -> ! {
    reason.truncate(reason.floor_char_boundary(MAX_MESSAGE / 2));
    Io::notify(&Notice::Report(Report::Ended(Outcome::Failed(reason))));
    // SAFETY: the call takes no pointer. The handlers that `exit` would run are the caller's.
    unsafe { libc::_exit(libc::EXIT_FAILURE) }
}

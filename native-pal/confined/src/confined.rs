//! What differs between the two kinds of confined process.

use core::marker::PhantomData;

use clathra_protocol::monitor::{CALLS, Statistics};
use libos_base::abi::Result;
use libos_base::pal::Span;

/// The [`HostIo`](libos_base::pal::HostIo) of a `P`.
pub struct Confined<P>(PhantomData<fn() -> P>);

impl<P> Confined<P> {
    pub const NEW: Self = Self(PhantomData);
}

/// A kind of process that the launcher starts.
///
/// # Safety
///
/// The first three functions make the system call that they are given, or fail.
/// [`check_guest_buffer`](Self::check_guest_buffer) passes no memory that Rust code owns.
pub unsafe trait Process {
    /// Makes a call that does not wait for the outside world.
    ///
    /// # Safety
    /// As for [`syscall::raw`](crate::syscall::raw).
    unsafe fn plain(number: u32, arguments: [u64; 6]) -> Result<u64>;

    /// Makes a call that an interrupt ends with `EINTR`.
    ///
    /// # Safety
    /// As for [`syscall::raw`](crate::syscall::raw).
    unsafe fn interruptible(number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the caller vouches for the call.
        unsafe { Self::plain(number, arguments) }
    }

    /// Makes an [`interruptible`](Self::interruptible) call, during which the thread holds no lock.
    ///
    /// # Safety
    /// As for [`syscall::raw`](crate::syscall::raw).
    unsafe fn waiting(number: u32, arguments: [u64; 6]) -> Result<u64> {
        // SAFETY: the caller vouches for the call.
        unsafe { Self::interruptible(number, arguments) }
    }

    /// `EFAULT` unless the buffer is in a guest's part of the address space. It may be unmapped.
    fn check_guest_buffer(buffer: Span) -> Result;

    /// Whether every mount that the process can reach is `nosymfollow`.
    fn follows_no_links() -> bool {
        false
    }

    /// See [`Boot::changes_metadata`](clathra_protocol::monitor::Boot::changes_metadata).
    fn changes_metadata() -> bool {
        false
    }

    /// Runs `exchange` while no other thread of the sandbox uses `channel`. It gets an ID that no
    /// call on that channel has had.
    fn with_channel<T>(channel: u32, exchange: impl FnOnce(u64) -> Result<T>) -> Result<T>;

    /// Likewise, for whichever channel is to take a request about a file. `exchange` gets that too.
    fn with_file_channel<T>(exchange: impl FnOnce(u32, u64) -> Result<T>) -> Result<T> {
        Self::with_channel(CALLS, |id| exchange(CALLS, id))
    }

    /// What to send the monitor just before the sandbox ends, if this process keeps the counts.
    fn statistics() -> Option<Statistics> {
        None
    }
}

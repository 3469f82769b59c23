//! Open host files and devices, and `epoll` sets of them.

use alloc::vec::Vec;

use super::{Handle, Input, Output, RawHandle};
use crate::abi::fs::{Change, StatFs, Whence};
use crate::abi::lock::{LockMode, LockRecord};
use crate::abi::poll::Events;
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};

/// The longest value, or list of names, that a host file's extended attributes can yield or take.
pub const MAX_HOST_XATTR: usize = 8 << 10;

/// Where in a file a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At the host's own position, as for a pipe or a terminal.
    Current,
    At(u64),
    /// At the end, atomically. The host's position then follows the last byte written.
    End,
}

/// A question or an order for a host terminal, in the layouts of Linux's `ioctl`s.
pub enum Terminal<'a> {
    /// `TCGETS`
    GetSettings(&'a mut [u8; 36]),
    /// `TCSETS`; with `drain`, `TCSETSW`; and with `flush` too, `TCSETSF`.
    SetSettings { settings: &'a [u8; 36], drain: bool, flush: bool },
    /// `TIOCGWINSZ`
    GetSize(&'a mut [u8; 8]),
    /// `TCFLSH`
    Flush(u32),
}

/// A question or an order about the locks that an open host file holds against other programs.
pub enum Locking<'a> {
    /// `flock`: locks the whole file, or with `None` unlocks it.
    Whole(Option<LockMode>),
    /// `F_OFD_SETLK`
    Set(&'a LockRecord),
    /// `F_OFD_GETLK`
    Test(&'a mut LockRecord),
}

/// Open host objects.
///
/// A call that makes a handle fails with `ENFILE`, and does nothing, if the host allows no more.
///
/// A call that can wait for the outside world returns `EINTR` if the thread is
/// [interrupted](super::HostThread::interrupt) meanwhile, or was shortly before.
pub trait Streams {
    /// # Safety
    ///
    /// The caller owns `handle`, and does not use it again.
    unsafe fn close(&self, handle: RawHandle);

    /// Reads at `offset`, or else at the host's own position.
    fn read(&self, handle: &Handle, into: Output<'_>, offset: Option<u64>) -> Result<usize>;

    fn write(&self, handle: &Handle, from: Input<'_>, position: Position) -> Result<usize>;

    /// Moves the host's own position, and returns it.
    fn seek(&self, handle: &Handle, offset: i64, whence: Whence) -> Result<u64>;

    /// How many bytes could be read without waiting.
    fn unread(&self, handle: &Handle) -> Result<usize>;

    /// The handle may be one that was opened with `OpenFlags::PATH`, as for `truncate`.
    fn set_length(&self, handle: &Handle, length: u64) -> Result;

    /// Reserves or frees storage. `mode` holds `FALLOC_FL_*` flags.
    fn allocate(&self, handle: &Handle, mode: u32, offset: u64, length: u64) -> Result;

    fn sync(&self, handle: &Handle, data_only: bool) -> Result;

    /// `syncfs`; or with no handle, `sync`.
    fn sync_file_system(&self, handle: Option<&Handle>) -> Result;

    /// Never waits: a lock that is in the way is `EAGAIN`.
    fn lock(&self, handle: &Handle, request: Locking<'_>) -> Result;

    /// Changes metadata. The handle may be one that was opened with `OpenFlags::PATH`.
    fn change(&self, handle: &Handle, change: Change) -> Result;

    /// Serves the `user` namespace, if the host has one. Only a change takes a `PATH` handle.
    fn xattr(&self, _handle: &Handle, _request: Xattr) -> Result<Vec<u8>> {
        Err(Errno::OPNOTSUPP)
    }

    fn file_system(&self, handle: &Handle) -> Result<StatFs>;

    fn terminal(&self, handle: &Handle, request: Terminal<'_>) -> Result;

    /// Makes an empty file in memory, with no name, that can be mapped.
    fn create_memory(&self) -> Result<Handle>;

    /// Makes a set of handles that can be waited for together, at a cost that does not grow with
    /// its size. The set is itself readable while it has something to report.
    fn create_set(&self) -> Result<Handle>;

    /// Adds `handle` to `set`, changes its entry there, or removes it.
    fn update_set(&self, set: &Handle, handle: RawHandle, update: SetUpdate) -> Result;
}

/// A change to a set of handles.
#[derive(Clone, Copy, Debug)]
pub enum SetUpdate {
    Add(Interest),
    Change(Interest),
    Remove,
}

/// What a set reports about one of its handles.
#[derive(Clone, Copy, Debug)]
pub struct Interest {
    pub events: Events,
    /// Report once for each change, not for as long as the handle is ready.
    pub edge: bool,
    pub token: u64,
}

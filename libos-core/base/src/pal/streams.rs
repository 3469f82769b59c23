//! Host files, devices and directories.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::pal;
use crate::abi::fs::{
    Access, Change, DirEntry, FileId, Metadata, OpenFlags, RenameFlags, StatFs, Whence,
};
use crate::abi::lock::{LockMode, LockRecord};
use crate::abi::poll::Events;
use crate::abi::xattr::Xattr;
use crate::abi::{Errno, Result};
use crate::protected::ReadAt;

/// The longest value, or list of names, that a host file's extended attributes can yield or take.
pub const MAX_HOST_XATTR: usize = 8 << 10;

/// The PAL's name for a host object. It is the same in every address space of a sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct RawHandle(pub u32);

/// A host object, closed when dropped.
#[derive(Debug)]
pub struct Handle(RawHandle);

impl Handle {
    /// Takes charge of `raw`, which nothing else may close.
    pub fn own(raw: RawHandle) -> Self {
        Self(raw)
    }

    pub fn raw(&self) -> RawHandle {
        self.0
    }

    /// Fails with `ENOSPC` or `EIO`.
    pub fn write_all_at(&self, mut bytes: &[u8], mut offset: u64) -> Result {
        while !bytes.is_empty() {
            let count = match pal().write(self, Input::Kernel(bytes), Position::At(offset)) {
                Ok(count @ 1..) => count,
                Err(Errno::NOSPC | Errno::DQUOT | Errno::FBIG) => return Err(Errno::NOSPC),
                _ => return Err(Errno::IO),
            };
            bytes = bytes.get(count..).ok_or(Errno::IO)?;
            offset += count as u64;
        }
        Ok(())
    }
}

/// The host chooses no error but `EIO`, lest it make a program take a file to be absent or busy.
impl ReadAt for Handle {
    fn read_exact_at(&self, mut into: &mut [u8], mut offset: u64) -> Result {
        while !into.is_empty() {
            let count = pal().read(self, Output::Kernel(into), Some(offset));
            let count = count.ok().filter(|&count| count > 0).ok_or(Errno::IO)?;
            into = into.get_mut(count..).ok_or(Errno::IO)?;
            offset += count as u64;
        }
        Ok(())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        pal().close(self.0);
    }
}

/// A range of guest memory, laid out as `struct iovec`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    pub length: u64,
}

/// Bytes for the PAL to read. Guest spans are lent unchecked: a bad one is `EFAULT`.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Kernel(&'a [u8]),
    Guest(&'a [Span]),
}

/// Room for the PAL to fill. Guest spans are lent unchecked: a bad one is `EFAULT`.
pub enum Output<'a> {
    Kernel(&'a mut [u8]),
    Guest(&'a [Span]),
}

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
    fn close(&self, handle: RawHandle);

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

/// Something to put in a directory.
#[derive(Clone, Copy, Debug)]
pub enum NewEntry<'a> {
    Directory {
        mode: u32,
    },
    Fifo {
        mode: u32,
    },
    Socket {
        mode: u32,
    },
    Symlink {
        target: &'a [u8],
    },
    /// Another name for the file that is `name` in `directory`.
    Link {
        directory: &'a Handle,
        name: &'a [u8],
    },
}

/// A regular file that is mounted alone.
#[derive(Clone, Copy)]
pub struct MountedFile<'a> {
    /// Its place among the [roots](super::Setup::roots).
    pub index: u32,
    pub directory: &'a Handle,
    pub name: &'a [u8],
}

/// Names in host directories.
///
/// A `name` is one component, never `..`, and a symbolic link is never followed. So no race can
/// lead a look-up out of the directory that it started in. `.` names the directory itself.
pub trait Directories {
    /// Opens, or with `OpenFlags::CREAT` makes, a file. `mode` is used as it stands.
    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle>;

    /// Opens the file that has a mount's name on the host now, which may not be the one that
    /// had it at the start. `EOPNOTSUPP` if the mount stays with its first file.
    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle>;

    /// Describes `name` in `handle`; or, if `name` is empty, `handle` itself, of whatever kind.
    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata>;

    /// Which file a `path` of several components leads to, if the host can say so in one call. It may
    /// follow links on the way, so the answer is good only for knowing a file again.
    fn find_id(&self, _directory: &Handle, _path: &[u8]) -> Result<FileId> {
        Err(Errno::NOSYS)
    }

    /// Asks whether the host would allow `access`.
    fn access(&self, directory: &Handle, name: &[u8], access: Access) -> Result;

    /// Lists everything but `.` and `..`.
    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>>;

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>>;

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result;

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result;

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result;
}

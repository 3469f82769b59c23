//! Host directories: the `*at` calls, for one name at a time.

use alloc::vec::Vec;

use super::Handle;
use crate::abi::fs::{Access, Change, DirEntry, FileId, Metadata, OpenFlags, RenameFlags};
use crate::abi::{Errno, Result};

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
    /// Whether the host follows no symbolic link in any mount. If so, any `name` may be a relative
    /// path with no `..` in it, but that of a FIFO or socket to be made. A link on the way is `ELOOP`.
    fn resolves_paths(&self) -> bool {
        false
    }

    /// Opens, or with `OpenFlags::CREAT` makes, a file. `mode` is used as it stands.
    fn open(&self, directory: &Handle, name: &[u8], flags: OpenFlags, mode: u32) -> Result<Handle>;

    /// Opens the file that has a mount's name on the host now, which may not be the one that
    /// had it at the start. `EOPNOTSUPP` if the mount stays with its first file.
    fn open_mounted(&self, file: MountedFile<'_>, flags: OpenFlags) -> Result<Handle>;

    /// Describes `name` in `handle`; or, if `name` is empty, `handle` itself, of whatever kind.
    fn metadata(&self, handle: &Handle, name: &[u8]) -> Result<Metadata>;

    /// Which file a `path` of several components leads to, if the host can say so in one call. It
    /// may follow links on the way, so the answer is good only for knowing a file again.
    fn find_id(&self, _directory: &Handle, _path: &[u8]) -> Result<FileId> {
        Err(Errno::NOSYS)
    }

    /// Asks whether the host would allow `access`.
    fn access(&self, directory: &Handle, name: &[u8], access: Access) -> Result;

    /// As `access`, but a symbolic link is `ELOOP`. So is everything, unless the host
    /// [resolves paths](Self::resolves_paths).
    fn access_unless_link(&self, _directory: &Handle, _name: &[u8], _access: Access) -> Result {
        Err(Errno::LOOP)
    }

    /// Changes the file at `path`, if the host [resolves paths](Self::resolves_paths) and allows that
    /// in one call. After any error, [`change`](super::Streams::change) may still succeed.
    fn change_at(&self, _directory: &Handle, _path: &[u8], _: Change, _follow: bool) -> Result {
        Err(Errno::NOSYS)
    }

    /// Whether the host has [`read_entries`](Self::read_entries).
    fn lists_in_steps(&self) -> bool {
        false
    }

    /// `getdents64`, on a directory that is open for reading. Appends at most `room` bytes of
    /// `struct linux_dirent64`s to `records`, and none at the end.
    fn read_entries(&self, _directory: &Handle, _room: usize, _records: &mut Vec<u8>) -> Result {
        Err(Errno::NOSYS)
    }

    /// Lists everything but `.` and `..`.
    fn list(&self, directory: &Handle) -> Result<Vec<DirEntry>>;

    fn read_link(&self, directory: &Handle, name: &[u8]) -> Result<Vec<u8>>;

    fn create(&self, directory: &Handle, name: &[u8], entry: NewEntry<'_>) -> Result;

    fn remove(&self, directory: &Handle, name: &[u8], is_directory: bool) -> Result;

    fn rename(&self, from: (&Handle, &[u8]), to: (&Handle, &[u8]), flags: RenameFlags) -> Result;
}

//! A host file's metadata: `chmod`, `chown`, `utimensat` and `truncate` on a descriptor.

use std::os::fd::{AsFd, BorrowedFd};

use libos_base::abi::fs::{Change, NewTime};
use rustix::fs::{
    AtFlags, FileType, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid, chmod,
    chownat, fchmod, fstat, futimens, mknodat, openat, utimensat,
};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use crate::checked;
pub use crate::proc_fd::proc_path;
use crate::xattr::is_sealed;

/// `file` may be an `O_PATH` descriptor. As in `chown`, -1 is no ID.
pub fn change(file: BorrowedFd<'_>, change: Change) -> Result<()> {
    match change {
        Change::Mode(mode) => set_mode(file, mode),
        Change::Owner { uid, gid } => {
            let [uid, gid] = [uid, gid].map(|id| id.filter(|&id| id != u32::MAX));
            chownat(file, c"", uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::EMPTY_PATH)
        }
        Change::Times { accessed, modified } => {
            let times =
                Timestamps { last_access: time(accessed)?, last_modification: time(modified)? };
            match futimens(file, &times) {
                Err(Errno::BADF) => utimensat(file, c"", &times, AtFlags::EMPTY_PATH),
                outcome => outcome,
            }
        }
    }
}

/// `truncate`, for an `O_PATH` descriptor.
pub fn truncate(file: BorrowedFd<'_>, length: u64) -> Result<()> {
    let length = length.try_into().or(Err(Errno::INVAL))?;
    // SAFETY: the path is a string.
    proc_path(file)
        .into_with_c_str(|path| checked(unsafe { libc::truncate(path.as_ptr(), length) }))
}

/// Makes a FIFO or a socket's name.
pub fn make_node(directory: BorrowedFd<'_>, name: &[u8], kind: FileType, mode: u32) -> Result<()> {
    mknodat(directory, name, kind, Mode::empty(), 0)?;
    // In two steps, so that this process's umask plays no part.
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    set_mode(openat(directory, name, flags, Mode::empty())?.as_fd(), mode)
}

fn set_mode(file: BorrowedFd<'_>, mode: u32) -> Result<()> {
    let present = fstat(file)?.st_mode;
    // A file that can be written has lost its seal, and only the sticky bit could bring it back.
    let may_be_sealed = present & libc::S_IWUSR == 0 || mode & libc::S_ISVTX != 0;
    let allowed = match FileType::from_raw_mode(present) {
        FileType::Symlink => return Err(Errno::NOTSUP),
        FileType::Directory => 0o7777,
        _ if may_be_sealed && is_sealed(file) => return Err(Errno::PERM),
        // A set-ID program would give the caller's rights to whoever ran it on the host.
        _ => 0o1777,
    };
    let mode = Mode::from_raw_mode(mode & allowed);
    match fchmod(file, mode) {
        // It is an `O_PATH` descriptor.
        Err(Errno::BADF) => chmod(proc_path(file), mode),
        outcome => outcome,
    }
}

fn time(time: NewTime) -> Result<Timespec> {
    match time {
        NewTime::Keep => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }),
        NewTime::Now => Ok(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        NewTime::At(time) if (0..1_000_000_000).contains(&time.nanos) => {
            Ok(Timespec { tv_sec: time.seconds, tv_nsec: time.nanos })
        }
        NewTime::At(_) => Err(Errno::INVAL),
    }
}

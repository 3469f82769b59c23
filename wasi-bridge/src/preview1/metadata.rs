//! `fd_filestat_*` and `path_filestat_*`: a file's kind, size and times.

use libos_base::abi::fs::{AtFlags, Fd, FileKind, Metadata, Stat};
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use linux_raw_sys::{general as linux, net};
use zerocopy::{Immutable, IntoBytes};

use super::beneath::{AtPath, read_path};
use super::types::{Filetype, Fstflags, Lookupflags, Rights};
use super::{Call, time};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::{Fixed, SizeOfInt, Syscalls};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Filestat {
    device: u64,
    inode: u64,
    filetype: u64,
    links: u64,
    size: u64,
    accessed: u64,
    modified: u64,
    changed: u64,
}

impl Filestat {
    fn new(file: Metadata, filetype: Filetype) -> Self {
        Self {
            device: file.id.device,
            inode: file.id.inode,
            filetype: u8::from(filetype).into(),
            links: file.links.into(),
            size: file.size,
            accessed: time::nanoseconds(file.accessed),
            modified: time::nanoseconds(file.modified),
            changed: time::nanoseconds(file.changed),
        }
    }
}

pub fn filetype(kind: FileKind) -> Filetype {
    match kind {
        FileKind::Regular => Filetype::RegularFile,
        FileKind::Directory => Filetype::Directory,
        FileKind::Symlink => Filetype::SymbolicLink,
        FileKind::CharDevice => Filetype::CharacterDevice,
        FileKind::BlockDevice => Filetype::BlockDevice,
        FileKind::Socket => Filetype::SocketStream,
        FileKind::Fifo | FileKind::Unknown => Filetype::Unknown,
    }
}

/// As [`filetype`], but an open socket can say which sort it is.
pub fn filetype_of_open<K: Kernel>(call: &Call<K>, fd: Fd, kind: FileKind) -> Filetype {
    let mut sort = 0;
    let is_datagram = kind == FileKind::Socket
        && call
            .kernel
            .get_socket_type(fd, Fixed, Fixed, &mut sort, &mut SizeOfInt::default())
            .is_ok()
        && sort == net::SOCK_DGRAM;
    if is_datagram { Filetype::SocketDgram } else { filetype(kind) }
}

/// `fstat(2)`
pub fn of<K: Kernel>(call: &Call<K>, fd: Fd) -> Result<Metadata> {
    let mut stat = Stat::default();
    call.kernel.fstat(fd, &mut stat)?;
    Ok(stat.into())
}

pub fn fd_filestat_get<K: Kernel>(call: &Call<K>, fd: Fd, result: Slot<Filestat>) -> Result {
    filestat_of_open(call, fd).map(|file| result.set(file))
}

pub fn filestat_of_open<K: Kernel>(call: &Call<K>, fd: Fd) -> Result<Filestat> {
    call.require(fd, Rights::FD_FILESTAT_GET)?;
    let file = of(call, fd)?;
    Ok(Filestat::new(file, filetype_of_open(call, fd, file.kind)))
}

pub fn path_filestat_get<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    lookup: Lookupflags,
    path: Address,
    len: u32,
    result: Slot<Filestat>,
) -> Result {
    filestat_at(call, directory, lookup, path, len).map(|file| result.set(file))
}

pub fn filestat_at<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    lookup: Lookupflags,
    path: Address,
    len: u32,
) -> Result<Filestat> {
    call.require(directory, Rights::PATH_FILESTAT_GET)?;
    let path = read_path(call.memory, path, len)?;
    let stat = |lookup| -> Result<Metadata> {
        let place = AtPath::of_file(call.kernel, directory, &path, lookup)?;
        let flags = place.empty_path() | AtFlags::SYMLINK_NOFOLLOW;
        let mut stat = Stat::default();
        call.kernel.newfstatat(place.fd, place.name, &mut stat, flags)?;
        Ok(stat.into())
    };
    // To follow, the file must be opened, which is worth it only for a link.
    let mut file = stat(Lookupflags::empty())?;
    if file.kind == FileKind::Symlink && lookup.contains(Lookupflags::SYMLINK_FOLLOW) {
        file = stat(lookup)?;
    }
    Ok(Filestat::new(file, filetype(file.kind)))
}

pub fn fd_filestat_set_size<K: Kernel>(call: &Call<K>, fd: Fd, size: u64) -> Result {
    call.require(fd, Rights::FD_FILESTAT_SET_SIZE)?;
    call.kernel.ftruncate(fd, size).map(drop)
}

pub fn fd_filestat_set_times<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    accessed: u64,
    modified: u64,
    which: Fstflags,
) -> Result {
    call.require(fd, Rights::FD_FILESTAT_SET_TIMES)?;
    let times = new_times(accessed, modified, which)?;
    call.kernel.utimensat(fd, None, &times, AtFlags::empty()).map(drop)
}

#[allow(clippy::too_many_arguments, reason = "the signature is WASI's")]
pub fn path_filestat_set_times<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    lookup: Lookupflags,
    path: Address,
    len: u32,
    accessed: u64,
    modified: u64,
    which: Fstflags,
) -> Result {
    call.require(directory, Rights::PATH_FILESTAT_SET_TIMES)?;
    let times = new_times(accessed, modified, which)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_file(call.kernel, directory, &path, lookup)?;
    let flags = place.empty_path() | AtFlags::SYMLINK_NOFOLLOW;
    call.kernel.utimensat(place.fd, Some(place.name), &times, flags).map(drop)
}

fn new_times(accessed: u64, modified: u64, which: Fstflags) -> Result<[Timespec; 2]> {
    let special = |nanos: u32| Timespec { seconds: 0, nanos: nanos.into() };
    let choose = |value, given, now| match (which.contains(given), which.contains(now)) {
        (true, true) => Err(Errno::INVAL),
        (true, false) => Ok(time::timespec(value)),
        (false, true) => Ok(special(linux::UTIME_NOW)),
        (false, false) => Ok(special(linux::UTIME_OMIT)),
    };
    Ok([
        choose(accessed, Fstflags::ATIM, Fstflags::ATIM_NOW)?,
        choose(modified, Fstflags::MTIM, Fstflags::MTIM_NOW)?,
    ])
}

//! `fd_readdir`, by `getdents64`. A cookie is the kernel's offset in the directory, so a listing
//! needs no state here.

use std::ffi::CStr;

use libos_base::abi::fs::{Fd, FileKind};
use libos_base::abi::{Errno, Result};
use linux_raw_sys::general as linux;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::types::Rights;
use super::{Call, metadata};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::Syscalls;

/// How much is read from the kernel at a time: at least one entry with the longest name.
const LEAST_BATCH: usize = 512;
const MOST_BATCH: usize = 32 * 1024;

/// `struct linux_dirent64`, up to its name.
#[derive(FromBytes)]
#[repr(C, packed)]
struct LinuxDirent {
    inode: u64,
    next: u64,
    len: u16,
    kind: u8,
}

/// WASI's `dirent`. The name follows, with no terminator.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct Dirent {
    next: u64,
    inode: u64,
    name_len: u32,
    filetype: u32,
}

/// Fills the buffer to its last byte, cutting an entry short if need be. A guest takes anything
/// less for the end of the directory.
pub fn fd_readdir<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    buffer: Address,
    len: u32,
    cookie: u64,
    result: Slot<u32>,
) -> Result {
    call.require(fd, Rights::FD_READDIR)?;
    let mut free = call.memory.part(buffer, len)?;
    // Checked first, since the seek would move a file's offset.
    require_directory(call, fd)?;
    call.kernel.lseek(fd, cookie as i64, linux::SEEK_SET)?;

    let mut batch = vec![0; free.len().clamp(LEAST_BATCH, MOST_BATCH)];
    while !free.is_empty() {
        let size = call.kernel.getdents64(fd, &mut batch)? as usize;
        if size == 0 {
            break;
        }
        let mut entries = &batch[..size];
        while let Some((entry, name)) = take_entry(&mut entries) {
            free = free.fill(entry.as_bytes()).fill(name);
        }
    }
    result.set(len - free.len() as u32);
    Ok(())
}

/// Fails unless `fd` is a directory. The kernel can tell that a file has no `.` without the host
/// call that `fstat` would take.
pub fn require_directory<K: Kernel>(call: &Call<K>, fd: Fd) -> Result {
    match call.kernel.faccessat(fd, c".", linux::F_OK) {
        // Only a directory can refuse a search.
        Ok(_) | Err(Errno::ACCES) => Ok(()),
        Err(errno) => Err(errno),
    }
}

fn take_entry<'a>(entries: &mut &'a [u8]) -> Option<(Dirent, &'a [u8])> {
    let (entry, rest) = LinuxDirent::read_from_prefix(entries).ok()?;
    let name = CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
    *entries = entries.get(entry.len.into()..)?;
    let kind = FileKind::of_mode(u32::from(entry.kind) << 12);
    let filetype = u8::from(metadata::filetype(kind)).into();
    let name_len = name.len() as u32;
    Some((Dirent { next: entry.next, inode: entry.inode, name_len, filetype }, name))
}

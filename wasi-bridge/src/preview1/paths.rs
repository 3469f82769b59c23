//! `path_open` and the other `path_*` functions that make, move and remove files.
#![allow(clippy::too_many_arguments, reason = "the signatures are WASI's")]

use libos_base::abi::Result;
use libos_base::abi::fs::{AtFlags, Fd, OpenFlags};

use super::beneath::{self, AtPath, read_path};
use super::types::{Fdflags, Lookupflags, Oflags, Rights};
use super::{Call, descriptors, errno};
use crate::Kernel;
use crate::memory::{Address, Slot};
use crate::syscalls::Syscalls;

/// Each flag of `path_open`, with Linux's, and the right that it takes.
const OPEN_FLAGS: [(Oflags, OpenFlags, Rights); 4] = [
    (Oflags::CREAT, OpenFlags::CREAT, Rights::PATH_CREATE_FILE),
    (Oflags::TRUNC, OpenFlags::TRUNC, Rights::PATH_FILESTAT_SET_SIZE),
    (Oflags::DIRECTORY, OpenFlags::DIRECTORY, Rights::empty()),
    (Oflags::EXCL, OpenFlags::EXCL, Rights::empty()),
];

pub fn path_open<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    lookup: Lookupflags,
    path: Address,
    len: u32,
    how: Oflags,
    base: Rights,
    inheriting: Rights,
    status: Fdflags,
    result: Slot<Fd>,
) -> Result {
    let mut flags = match (base.contains(Rights::FD_READ), base.contains(Rights::FD_WRITE)) {
        (_, false) => OpenFlags::RDONLY,
        (false, true) => OpenFlags::WRONLY,
        (true, true) => OpenFlags::RDWR,
    };
    flags |= descriptors::linux_flags(status) | OpenFlags::NOCTTY;
    flags.set(OpenFlags::NOFOLLOW, !lookup.contains(Lookupflags::SYMLINK_FOLLOW));
    let mut needed = Rights::PATH_OPEN;
    for (_, flag, right) in OPEN_FLAGS.into_iter().filter(|row| how.contains(row.0)) {
        flags |= flag;
        needed |= right;
    }

    call.require(directory, needed)?;
    let fd_states = &call.process.fd_states;
    if fd_states.limit(directory).is_some_and(|limit| !limit.inheriting.contains(base | inheriting))
    {
        return Err(errno::NOTCAPABLE);
    }
    let fd = beneath::open(call.kernel, directory, &read_path(call.memory, path, len)?, flags)?;
    fd_states.inherit(directory, fd);
    result.set(fd);
    Ok(())
}

pub fn path_create_directory<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    path: Address,
    len: u32,
) -> Result {
    call.require(directory, Rights::PATH_CREATE_DIRECTORY)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_entry(call.kernel, directory, &path)?;
    call.kernel.mkdirat(place.fd, place.name, 0o777).map(drop)
}

pub fn path_remove_directory<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    path: Address,
    len: u32,
) -> Result {
    call.require(directory, Rights::PATH_REMOVE_DIRECTORY)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_entry(call.kernel, directory, &path)?;
    call.kernel.unlinkat(place.fd, place.name, AtFlags::REMOVEDIR).map(drop)
}

pub fn path_unlink_file<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    path: Address,
    len: u32,
) -> Result {
    call.require(directory, Rights::PATH_UNLINK_FILE)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_entry(call.kernel, directory, &path)?;
    call.kernel.unlinkat(place.fd, place.name, AtFlags::empty()).map(drop)
}

pub fn path_rename<K: Kernel>(
    call: &Call<K>,
    old_directory: Fd,
    old: Address,
    old_len: u32,
    new_directory: Fd,
    new: Address,
    new_len: u32,
) -> Result {
    call.require(old_directory, Rights::PATH_RENAME_SOURCE)?;
    call.require(new_directory, Rights::PATH_RENAME_TARGET)?;
    let (old, new) = (read_path(call.memory, old, old_len)?, read_path(call.memory, new, new_len)?);
    let old = AtPath::of_entry(call.kernel, old_directory, &old)?;
    old.check_not_reused(new_directory)?;
    let new = AtPath::of_entry(call.kernel, new_directory, &new)?;
    new.check_not_reused(old.fd)?;
    call.kernel.renameat(old.fd, old.name, new.fd, new.name).map(drop)
}

pub fn path_link<K: Kernel>(
    call: &Call<K>,
    old_directory: Fd,
    lookup: Lookupflags,
    old: Address,
    old_len: u32,
    new_directory: Fd,
    new: Address,
    new_len: u32,
) -> Result {
    call.require(old_directory, Rights::PATH_LINK_SOURCE)?;
    call.require(new_directory, Rights::PATH_LINK_TARGET)?;
    let (old, new) = (read_path(call.memory, old, old_len)?, read_path(call.memory, new, new_len)?);
    let old = AtPath::of_file(call.kernel, old_directory, &old, lookup)?;
    old.check_not_reused(new_directory)?;
    let new = AtPath::of_entry(call.kernel, new_directory, &new)?;
    new.check_not_reused(old.fd)?;
    call.kernel.linkat(old.fd, old.name, new.fd, new.name, old.empty_path()).map(drop)
}

pub fn path_symlink<K: Kernel>(
    call: &Call<K>,
    target: Address,
    target_len: u32,
    directory: Fd,
    path: Address,
    len: u32,
) -> Result {
    call.require(directory, Rights::PATH_SYMLINK)?;
    let target = read_path(call.memory, target, target_len)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_entry(call.kernel, directory, &path)?;
    call.kernel.symlinkat(&target, place.fd, place.name).map(drop)
}

pub fn path_readlink<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    path: Address,
    len: u32,
    buffer: Address,
    buffer_len: u32,
    result: Slot<u32>,
) -> Result {
    call.require(directory, Rights::PATH_READLINK)?;
    let buffer = call.memory.part(buffer, buffer_len)?;
    let path = read_path(call.memory, path, len)?;
    let place = AtPath::of_file(call.kernel, directory, &path, Lookupflags::empty())?;
    result.set(call.kernel.readlinkat(place.fd, place.name, buffer)? as u32);
    Ok(())
}

//! `fd_close`, `fd_renumber` and `fd_fdstat_*`: descriptors' numbers, flags and rights.

use libos_base::abi::fs::{Fd, FileKind, OpenFlags};
use libos_base::abi::{Errno, Result};
use zerocopy::{Immutable, IntoBytes};

use super::rights::RightSets;
use super::types::{Fdflags, Rights};
use super::{Call, errno, metadata};
use crate::Kernel;
use crate::memory::Slot;
use crate::syscalls::{Fixed, Syscalls, Termios};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Fdstat {
    filetype: u16,
    flags: u16,
    padding: u32,
    base: u64,
    inheriting: u64,
}

const O_SYNC: OpenFlags = OpenFlags::SYNC.union(OpenFlags::DSYNC);

const FLAGS: [(Fdflags, OpenFlags); 5] = [
    (Fdflags::APPEND, OpenFlags::APPEND),
    (Fdflags::NONBLOCK, OpenFlags::NONBLOCK),
    (Fdflags::DSYNC, OpenFlags::DSYNC),
    (Fdflags::SYNC, O_SYNC),
    (Fdflags::RSYNC, O_SYNC),
];

pub fn linux_flags(flags: Fdflags) -> OpenFlags {
    FLAGS.iter().filter(|pair| flags.contains(pair.0)).map(|pair| pair.1).collect()
}

fn wasi_flags(flags: OpenFlags) -> Fdflags {
    FLAGS.iter().filter(|pair| flags.contains(pair.1)).map(|pair| pair.0).collect()
}

pub fn fd_close<K: Kernel>(call: &Call<K>, fd: Fd) -> Result {
    call.process.fd_states.remove(fd);
    call.kernel.close(fd).map(drop)
}

pub fn fd_renumber<K: Kernel>(call: &Call<K>, from: Fd, to: Fd) -> Result {
    // Unlike `dup2`, this only replaces a descriptor that is open. But with no `dup`, the one way
    // to redirect a standard stream for a while is to move it aside, and later back to its empty
    // place.
    let is_standard = (0..=2).contains(&to.0);
    flags_of(call, if is_standard { from } else { to })?;
    if from == to {
        return Ok(());
    }
    call.kernel.dup3(from, to, OpenFlags::empty())?;
    call.process.fd_states.renumber(from, to);
    call.kernel.close(from).map(drop)
}

pub fn fd_fdstat_get<K: Kernel>(call: &Call<K>, fd: Fd, result: Slot<Fdstat>) -> Result {
    let (kind, mut flags, rights) = describe(call, fd)?;
    if call.process.fd_states.is_non_blocking(fd) {
        flags |= OpenFlags::NONBLOCK;
    }
    result.set(Fdstat {
        filetype: u8::from(metadata::filetype_of_open(call, fd, kind)).into(),
        flags: wasi_flags(flags).bits(),
        padding: 0,
        base: rights.base.bits(),
        inheriting: rights.inheriting.bits(),
    });
    Ok(())
}

pub fn fd_fdstat_set_flags<K: Kernel>(call: &Call<K>, fd: Fd, flags: Fdflags) -> Result {
    call.require(fd, Rights::FD_FDSTAT_SET_FLAGS)?;
    let old = flags_of(call, fd)?;
    let mut new = (old - OpenFlags::APPEND - OpenFlags::NONBLOCK) | linux_flags(flags);
    if new & O_SYNC != old & O_SYNC {
        return Err(Errno::OPNOTSUPP);
    }
    // Every Go program asks for non-blocking standard streams. The kernel's flag would also reach
    // the shell and its other children, whose reads and writes would start to fail.
    let is_stream = call.process.fd_states.set_non_blocking(fd, flags.contains(Fdflags::NONBLOCK));
    if is_stream && !old.contains(OpenFlags::NONBLOCK) {
        new -= OpenFlags::NONBLOCK;
    }
    if new != old {
        call.kernel.set_flags(fd, Fixed, new)?;
    }
    Ok(())
}

pub fn fd_fdstat_set_rights<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    base: Rights,
    inheriting: Rights,
) -> Result {
    let (_, _, held) = describe(call, fd)?;
    let kept = RightSets { base, inheriting };
    if !held.contains(kept) {
        return Err(errno::NOTCAPABLE);
    }
    call.process.fd_states.set_limit(fd, kept);
    Ok(())
}

fn flags_of<K: Kernel>(call: &Call<K>, fd: Fd) -> Result<OpenFlags> {
    Ok(OpenFlags::from_bits_retain(call.kernel.get_flags(fd, Fixed)? as u32))
}

fn describe<K: Kernel>(call: &Call<K>, fd: Fd) -> Result<(FileKind, OpenFlags, RightSets)> {
    let fd_states = &call.process.fd_states;
    let flags = flags_of(call, fd)?;
    // wasi-libc asks about a preopen before every `open`, so that case is worth an `fstat` less.
    let kind =
        if fd_states.is_preopen(fd) { FileKind::Directory } else { metadata::of(call, fd)?.kind };
    let is_terminal = kind == FileKind::CharDevice
        && call.kernel.get_terminal(fd, Fixed, &mut Termios::default()).is_ok();
    let natural = RightSets::natural(kind, flags, is_terminal);
    Ok((kind, flags, fd_states.limit(fd).map_or(natural, |limit| natural.intersection(limit))))
}

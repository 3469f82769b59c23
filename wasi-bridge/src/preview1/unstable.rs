//! `wasi_unstable`, or preview 0: the functions whose types differ from preview 1's.

use libos_base::abi::fs::Fd;
use libos_base::abi::{Errno, Result};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::poll::{self, Subscription};
use super::types::{Lookupflags, Whence};
use super::{Call, io, metadata};
use crate::Kernel;
use crate::memory::{Address, Slot};

#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub struct Filestat {
    device: u64,
    inode: u64,
    filetype: u32,
    links: u32,
    size_and_times: [u64; 4],
}

impl From<metadata::Filestat> for Filestat {
    fn from(file: metadata::Filestat) -> Self {
        let [device, inode, filetype, links, size_and_times @ ..]: [u64; 8] =
            zerocopy::transmute!(file);
        Self { device, inode, filetype: filetype as u32, links: links as u32, size_and_times }
    }
}

/// As preview 1's, but a clock's fields come after an identifier that nothing uses.
#[derive(FromBytes)]
#[repr(transparent)]
struct OldSubscription([u64; 7]);

impl From<OldSubscription> for Subscription {
    fn from(
        OldSubscription([userdata, kind, first, clock, timeout, precision, flags]): OldSubscription,
    ) -> Self {
        let subject = if kind as u8 == 0 { clock } else { first };
        zerocopy::transmute!([userdata, kind, subject, timeout, precision, flags])
    }
}

pub fn fd_seek<K: Kernel>(
    call: &Call<K>,
    fd: Fd,
    offset: i64,
    whence: u32,
    result: Slot<u64>,
) -> Result {
    let whence =
        [Whence::Cur, Whence::End, Whence::Set].get(whence as usize).ok_or(Errno::INVAL)?;
    io::fd_seek(call, fd, offset, *whence, result)
}

pub fn fd_filestat_get<K: Kernel>(call: &Call<K>, fd: Fd, result: Slot<Filestat>) -> Result {
    metadata::filestat_of_open(call, fd).map(|file| result.set(file.into()))
}

pub fn path_filestat_get<K: Kernel>(
    call: &Call<K>,
    directory: Fd,
    lookup: Lookupflags,
    path: Address,
    len: u32,
    result: Slot<Filestat>,
) -> Result {
    metadata::filestat_at(call, directory, lookup, path, len).map(|file| result.set(file.into()))
}

pub fn poll_oneoff<K: Kernel>(
    call: &Call<K>,
    subscriptions: Address,
    events: Address,
    count: u32,
    result: Slot<u32>,
) -> Result {
    poll::poll::<K, OldSubscription>(call, subscriptions, events, count, result)
}

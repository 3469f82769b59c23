//! File locks.

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Errno, Result};

/// How a lock is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// The bytes that a lock covers, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub first: u64,
    pub last: u64,
}

impl Extent {
    /// A file, however far it may grow.
    pub const WHOLE: Self = Self { first: 0, last: i64::MAX as u64 };
}

/// `struct flock`
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LockRecord {
    pub kind: u16,
    pub whence: u16,
    padding: u32,
    pub start: i64,
    pub length: i64,
    pub pid: i32,
    end_padding: u32,
}

impl LockRecord {
    /// Describes a lock, or with no `mode` an unlocking.
    pub fn new(mode: Option<LockMode>, Extent { first, last }: Extent, pid: i32) -> Self {
        let kind = match mode {
            Some(LockMode::Shared) => linux::F_RDLCK,
            Some(LockMode::Exclusive) => linux::F_WRLCK,
            None => linux::F_UNLCK,
        };
        let length = if last == Extent::WHOLE.last { 0 } else { last - first + 1 };
        Self {
            kind: kind as u16,
            start: first as i64,
            length: length as i64,
            pid,
            ..Self::default()
        }
    }

    /// `None` for `F_UNLCK`.
    pub fn mode(&self) -> Result<Option<LockMode>> {
        match u32::from(self.kind) {
            linux::F_RDLCK => Ok(Some(LockMode::Shared)),
            linux::F_WRLCK => Ok(Some(LockMode::Exclusive)),
            linux::F_UNLCK => Ok(None),
            _ => Err(Errno::INVAL),
        }
    }

    /// The bytes that are meant, if `whence` stands for the offset `origin`.
    pub fn extent(&self, origin: u64) -> Result<Extent> {
        let start = (origin as i64).checked_add(self.start).ok_or(Errno::OVERFLOW)?;
        let (first, last) = match self.length {
            _ if start < 0 => return Err(Errno::INVAL),
            0 => (start, i64::MAX),
            length @ 1.. => (start, start.checked_add(length - 1).ok_or(Errno::OVERFLOW)?),
            length => (start + length, start - 1),
        };
        Ok(Extent { first: first.try_into().map_err(|_| Errno::INVAL)?, last: last as u64 })
    }
}

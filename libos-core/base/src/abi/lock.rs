//! File locks of `flock` and `fcntl`.

use linux_raw_sys::general as linux;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::fs::OpenFlags;
use super::{Errno, Result};

/// How a lock is held, from weak to strong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LockMode {
    Shared,
    Exclusive,
}

impl LockMode {
    /// Whether a file that was opened with `flags` can have a record lock of this mode.
    pub fn suits(self, flags: OpenFlags) -> bool {
        if self == Self::Shared { flags.readable() } else { flags.writable() }
    }

    /// `F_RDLCK`, `F_WRLCK`, or for `None` `F_UNLCK`.
    pub fn number(mode: Option<Self>) -> u32 {
        match mode {
            Some(Self::Shared) => linux::F_RDLCK,
            Some(Self::Exclusive) => linux::F_WRLCK,
            None => linux::F_UNLCK,
        }
    }

    pub fn from_number(number: u32) -> Result<Option<Self>> {
        let all = [Some(Self::Shared), Some(Self::Exclusive), None];
        all.into_iter().find(|&mode| Self::number(mode) == number).ok_or(Errno::INVAL)
    }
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

    pub fn overlaps(self, other: Self) -> bool {
        self.first <= other.last && other.first <= self.last
    }

    pub fn touches(self, other: Self) -> bool {
        self.first <= other.last + 1 && other.first <= self.last + 1
    }

    /// What is left of these bytes without `other`: a part before it, and a part after.
    pub fn without(self, other: Self) -> impl Iterator<Item = Self> {
        let before = (self.first < other.first)
            .then(|| Self { first: self.first, last: self.last.min(other.first - 1) });
        let after = (self.last > other.last)
            .then(|| Self { first: self.first.max(other.last + 1), last: self.last });
        before.into_iter().chain(after)
    }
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
        let kind = LockMode::number(mode);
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
        LockMode::from_number(self.kind.into())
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

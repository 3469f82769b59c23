//! Directory entries, as `getdents` and `getdents64` return them.

use alloc::vec::Vec;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::fs::{DirEntry, FileKind};

/// How a record starts, in either [`Layout`].
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub struct Header {
    pub inode: u64,
    /// `d_off`: the directory's position after this entry.
    pub next: u64,
    pub length: u16,
}

/// Where a record has its entry's kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// `struct linux_dirent`
    KindLast,
    /// `struct linux_dirent64`
    KindFirst,
}

impl Layout {
    /// Appends the record of `entry`. It is as long in one layout as in the other.
    pub fn append(self, entry: &DirEntry, next: u64, records: &mut Vec<u8>) {
        let length = (size_of::<Header>() + entry.name.len() + 2).next_multiple_of(8);
        let end = records.len() + length;
        let header = Header { inode: entry.inode, next, length: length as u16 };
        records.extend_from_slice(header.as_bytes());
        records.extend((self == Self::KindFirst).then_some(entry.kind as u8));
        records.extend_from_slice(&entry.name);
        records.resize(end - 1, 0);
        records.push(if self == Self::KindLast { entry.kind as u8 } else { 0 });
    }
}

/// A `struct linux_dirent64`.
pub struct Record<'a> {
    pub header: &'a Header,
    kind: u8,
    /// With its terminator and padding.
    name: &'a [u8],
}

impl Record<'_> {
    pub fn entry(&self) -> DirEntry {
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or_default().into();
        let kind = FileKind::of_mode(u32::from(self.kind) << 12);
        DirEntry { name, inode: self.header.inode, kind }
    }
}

/// The `struct linux_dirent64`s in `bytes`, up to any that is cut short.
pub fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record<'_>> {
    core::iter::from_fn(move || {
        let (header, _) = Header::ref_from_prefix(bytes).ok()?;
        let record;
        (record, bytes) = bytes.split_at_checked(header.length.into())?;
        let (&kind, name) = record.get(size_of::<Header>()..)?.split_first()?;
        Some(Record { header, kind, name })
    })
}

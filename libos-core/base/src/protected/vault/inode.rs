//! Inodes: the records of the table, and their copies in memory.

use alloc::collections::btree_map::Entry;
use core::mem;
use core::ops::Range;

use zerocopy::little_endian::{I64, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::blocks::Blocks;
use super::operation::Operation;
use super::reservation::Cost;
use super::stream::{Stream, StreamRecord};
use super::{MAX_ORPHANS, ROOT, Store};
use crate::abi::fs::{FileId, FileKind, Metadata};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK, verify};

const RECORD_SIZE: u64 = size_of::<Record>() as u64;
const _: () = assert!(RECORD_SIZE == 256);

/// Where an inode's record is in the table.
fn place(number: u64) -> Range<u64> {
    number * RECORD_SIZE..(number + 1) * RECORD_SIZE
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Record {
    /// 0 if the inode is unused.
    mode: U32,
    links: U32,
    uid: U32,
    gid: U32,
    device: U64,
    /// Seconds and nanoseconds of the last access, modification and change.
    times: [[I64; 2]; 3],
    contents: StreamRecord,
    xattrs: StreamRecord,
    next_free: U64,
}

pub struct Inode {
    /// All but the size and the blocks. An unused inode is of the kind `Unknown`.
    pub metadata: Metadata,
    pub contents: Stream,
    pub xattrs: Stream,
    next_free: u64,
    pub dirty: bool,
}

impl Inode {
    fn load(blocks: &mut Blocks, table: &mut Stream, number: u64) -> Result<Self> {
        verify((ROOT..table.size() / RECORD_SIZE).contains(&number))?;
        let mut record = Record::new_zeroed();
        table.read(blocks, number * RECORD_SIZE, record.as_mut_bytes())?;
        let time = |[seconds, nanos]: [I64; 2]| Timespec {
            seconds: seconds.get(),
            nanos: nanos.get().clamp(0, 999_999_999),
        };
        let [accessed, modified, changed] = record.times.map(time);
        let (id, mode) = (FileId { device: 0, inode: number }, record.mode.get());
        let metadata = Metadata {
            links: record.links.get(),
            uid: record.uid.get(),
            gid: record.gid.get(),
            rdev: record.device.get(),
            accessed,
            modified,
            changed,
            ..Metadata::new(id, FileKind::of_mode(mode), mode & 0o7777)
        };
        let (contents, xattrs) = (Stream::new(&record.contents)?, Stream::new(&record.xattrs)?);
        blocks.cached += 1;
        Ok(Self { metadata, contents, xattrs, next_free: record.next_free.get(), dirty: false })
    }

    pub fn save(&mut self, blocks: &mut Blocks, table: &mut Stream) -> Result {
        self.contents.flush(blocks)?;
        self.xattrs.flush(blocks)?;
        let file = &self.metadata;
        let times = [file.accessed, file.modified, file.changed];
        let record = Record {
            mode: (file.kind.mode_bits() | file.mode).into(),
            links: file.links.into(),
            uid: file.uid.into(),
            gid: file.gid.into(),
            device: file.rdev.into(),
            times: times.map(|time| [time.seconds.into(), time.nanos.into()]),
            contents: self.contents.record(),
            xattrs: self.xattrs.record(),
            next_free: self.next_free.into(),
        };
        table.write(blocks, file.id.inode * RECORD_SIZE, record.as_bytes())?;
        self.dirty = false;
        Ok(())
    }

    /// Forgets the pages that have not changed. Returns whether the inode itself must be kept.
    pub fn shed(&mut self) -> bool {
        self.contents.shed();
        self.xattrs.shed();
        self.dirty
    }
}

impl Store {
    /// The device in its `id` is 0.
    pub fn metadata(&mut self, number: u64) -> Result<Metadata> {
        self.trim();
        let (Inode { metadata, contents, .. }, _) = self.inode(number)?;
        let (size, stored) = match metadata.kind {
            FileKind::Directory => (BLOCK, BLOCK),
            _ => (contents.size(), contents.stored_bytes()),
        };
        Ok(Metadata { size, blocks: stored / 512, ..*metadata })
    }

    /// Takes the permissions, the owners and the times of `like`.
    pub fn set_attributes(&mut self, number: u64, like: &Metadata) -> Result {
        self.trim();
        self.inode(number)?;
        self.make_room(Cost::IN_PLACE)?;
        self.log(Operation::SetAttributes(number, like.into()))?;
        let file = &mut self.change(number)?.0.metadata;
        let Metadata { id, kind, links, rdev, .. } = *file;
        *file = Metadata { id, kind, links, rdev, mode: like.mode & 0o7777, ..*like };
        Ok(())
    }

    /// Makes a file with no name, of the kind and with the attributes of `like`. A link's `target`
    /// is its contents. Returns its inode, which is to be [linked](Self::link) or
    /// [forgotten](Self::forget).
    pub fn create(&mut self, like: &Metadata, target: &[u8]) -> Result<u64> {
        self.trim();
        if self.orphans.len() >= MAX_ORPHANS {
            return Err(Errno::NOSPC);
        }
        let mut number = self.first_free;
        if number == 0 {
            number = ROOT.max(self.table.size() / RECORD_SIZE);
            self.table.load(&mut self.blocks, place(number))?;
        } else {
            verify(self.record(number)?.0.metadata.kind == FileKind::Unknown)?;
        }
        self.make_room(Cost::GROWING)?;
        self.log(Operation::Create(number, like.into(), target))?;
        if self.first_free == 0 {
            self.table.resize(&mut self.blocks, place(number).end)?;
        }
        let (inode, blocks) = self.record(number)?;
        inode.contents.replace(blocks, target)?;
        inode.metadata =
            Metadata { id: inode.metadata.id, links: 0, mode: like.mode & 0o7777, ..*like };
        self.first_free = mem::take(&mut inode.next_free);
        self.orphans.insert(number);
        self.change(number).map(|_| number)
    }

    /// Says that nothing has the inode open. If it has no name either, it is freed. Returns whether
    /// it was.
    pub fn forget(&mut self, number: u64) -> Result<bool> {
        if !self.orphans.contains(&number) {
            return Ok(false);
        }
        self.trim();
        verify(self.inode(number)?.0.metadata.links == 0)?;
        self.make_room(Cost::FREEING)?;
        self.log(Operation::Forget(number))?;
        let next_free = self.first_free;
        let (inode, blocks) = self.change(number)?;
        inode.contents.resize(blocks, 0)?;
        inode.xattrs.resize(blocks, 0)?;
        inode.metadata =
            Metadata { links: 0, ..Metadata::new(inode.metadata.id, FileKind::Unknown, 0) };
        inode.next_free = next_free;
        self.first_free = number;
        self.directories.remove(&number);
        Ok(self.orphans.remove(&number))
    }

    /// Records a change of name, which leaves the inode with `difference` more links.
    pub(super) fn relink(&mut self, number: u64, difference: i32) -> Result {
        let now = self.now;
        let metadata = &mut self.change(number)?.0.metadata;
        metadata.changed = now;
        metadata.links = metadata.links.saturating_add_signed(difference);
        match metadata.links {
            0 => self.orphans.insert(number),
            _ => self.orphans.remove(&number),
        };
        Ok(())
    }

    /// An inode that is in use. It stays in memory until the next operation starts.
    pub(super) fn inode(&mut self, number: u64) -> Result<(&mut Inode, &mut Blocks)> {
        let (inode, blocks) = self.record(number)?;
        verify(inode.metadata.kind != FileKind::Unknown).map(|()| (inode, blocks))
    }

    /// As [`inode`](Self::inode), for one that is about to change.
    pub(super) fn change(&mut self, number: u64) -> Result<(&mut Inode, &mut Blocks)> {
        if !mem::replace(&mut self.inode(number)?.0.dirty, true) {
            self.changed_inodes += 1;
            self.defer(0, place(number));
        }
        self.changed = true;
        self.inode(number)
    }

    /// As [`change`](Self::change), for one whose contents are about to.
    pub(super) fn modify(&mut self, number: u64) -> Result<(&mut Stream, &mut Blocks)> {
        let now = self.now;
        let (Inode { metadata, contents, .. }, blocks) = self.change(number)?;
        (metadata.modified, metadata.changed) = (now, now);
        Ok((contents, blocks))
    }

    fn record(&mut self, number: u64) -> Result<(&mut Inode, &mut Blocks)> {
        let inode = match self.inodes.entry(number) {
            Entry::Occupied(inode) => inode.into_mut(),
            Entry::Vacant(place) => {
                place.insert(Inode::load(&mut self.blocks, &mut self.table, number)?)
            }
        };
        Ok((inode, &mut self.blocks))
    }
}

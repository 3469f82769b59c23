//! The operations that change a store, as the journal records them, and their replay.
//!
//! A replay calls the very functions that made the records. It writes only to blocks that neither
//! the last commit nor its journal uses, so it can be interrupted and done again.

use serde::{Deserialize, Serialize, Serializer};
use zerocopy::FromBytes;

use super::blocks::Pointer;
use super::journal::{Anchor, Reader};
use super::reservation::Cost;
use super::{EntryName, Mode, Store};
use crate::abi::fs::{FileId, FileKind, Metadata, RenameFlags};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::protected::verify;

/// The order of the variants, and of their fields, is part of the stored format.
#[derive(Serialize, Deserialize)]
pub enum Operation<'a> {
    Create(u64, Attributes, &'a [u8]),
    Forget(u64),
    SetAttributes(u64, Attributes),
    SetXattrs(u64, #[serde(serialize_with = "at_once")] &'a [u8]),
    Link(#[serde(borrow)] EntryName<'a>, u64),
    Remove(EntryName<'a>),
    Rename(EntryName<'a>, EntryName<'a>, u32),
    /// An inode, an offset, and bytes that cover no whole block.
    Write(u64, u64, #[serde(serialize_with = "at_once")] &'a [u8]),
    /// An inode, an offset, and the pointers to whole blocks.
    Attach(u64, u64, #[serde(serialize_with = "at_once")] &'a [u8]),
    Resize(u64, u64),
    Punch(u64, u64, u64),
}

/// Serde would otherwise give the same result a byte at a time.
fn at_once<S: Serializer>(bytes: &[u8], serializer: S) -> core::result::Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

#[derive(Serialize, Deserialize)]
pub struct Attributes {
    mode: u32,
    uid: u32,
    gid: u32,
    device: u64,
    times: [Timespec; 3],
}

impl From<&Metadata> for Attributes {
    fn from(file: &Metadata) -> Self {
        Self {
            mode: file.kind.mode_bits() | file.mode & 0o7777,
            uid: file.uid,
            gid: file.gid,
            device: file.rdev,
            times: [file.accessed, file.modified, file.changed],
        }
    }
}

impl From<Attributes> for Metadata {
    fn from(Attributes { mode, uid, gid, device: rdev, times }: Attributes) -> Self {
        let [accessed, modified, changed] = times;
        let plain = Self::new(FileId::default(), FileKind::of_mode(mode), mode & 0o7777);
        Self { uid, gid, rdev, accessed, modified, changed, ..plain }
    }
}

impl Store {
    /// Records an operation that has its [room](Self::make_room), and can no longer fail.
    pub(super) fn log(&mut self, operation: Operation<'_>) -> Result {
        if self.mode == Mode::Replaying {
            return Ok(());
        }
        self.now = self.blocks.host.now();
        let Some(journal) = &mut self.journal else { return Ok(()) };
        let record = postcard::to_allocvec(&(self.now, operation)).map_err(|_| Errno::IO)?;
        journal.append(&mut self.blocks, &record)
    }

    /// Pins the blocks of the records, and adds them to `count`, up to the first that is not wholly
    /// stored.
    pub(super) fn scan_journal(&mut self, anchor: &Anchor, count: &mut u64) -> Result {
        let mut reader = Reader::new(anchor);
        while let Some(record) = reader.next(&mut self.blocks)? {
            if let (_, Operation::Attach(_, _, bytes)) = decode(&record)?
                && !self.blocks.recover(pointers(bytes)?)?
            {
                break;
            }
            *count += 1;
        }
        Ok(())
    }

    /// Does again the `count` operations that a [scan](Self::scan_journal) has found.
    pub(super) fn replay(&mut self, anchor: &Anchor, count: u64) -> Result {
        let mut reader = Reader::new(anchor);
        for _ in 0..count {
            let record = reader.next(&mut self.blocks)?.ok_or(Errno::IO)?;
            let operation;
            (self.now, operation) = decode(&record)?;
            self.redo(operation).map_err(|_| Errno::IO)?;
        }
        Ok(())
    }

    fn redo(&mut self, operation: Operation<'_>) -> Result {
        match operation {
            Operation::Create(inode, like, target) => {
                verify(self.create(&like.into(), target)? == inode)
            }
            Operation::Forget(inode) => verify(self.forget(inode)?),
            Operation::SetAttributes(inode, like) => self.set_attributes(inode, &like.into()),
            Operation::SetXattrs(inode, bytes) => self.set_xattrs(inode, bytes),
            Operation::Link(place, inode) => self.link(place, inode),
            Operation::Remove(place) => self.remove(place),
            Operation::Rename(from, to, flags) => {
                self.rename(from, to, RenameFlags::from_bits(flags).ok_or(Errno::IO)?)
            }
            Operation::Write(inode, offset, bytes) => {
                self.trim();
                self.write_part(inode, offset, bytes)
            }
            Operation::Attach(inode, offset, bytes) => {
                self.trim();
                self.make_room(Cost::GROWING)?;
                let (space, pointers) = (&mut self.blocks.space, pointers(bytes)?);
                verify(pointers.iter().all(|pointer| space.claim(pointer.address.get())))?;
                self.attach(inode, offset, pointers)
            }
            Operation::Resize(inode, size) => self.resize(inode, size),
            Operation::Punch(inode, start, end) => self.punch(inode, start..end),
        }
    }
}

fn decode(record: &[u8]) -> Result<(Timespec, Operation<'_>)> {
    postcard::from_bytes(record).map_err(|_| Errno::IO)
}

fn pointers(bytes: &[u8]) -> Result<&[Pointer]> {
    <[Pointer]>::ref_from_bytes(bytes).map_err(|_| Errno::IO)
}

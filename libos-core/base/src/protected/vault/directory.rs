//! The contents of a directory: slots that never move, so that a change of one name is one small
//! write.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::vec::Vec;
use core::ops::Range;

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::blocks::Blocks;
use super::stream::Stream;
use crate::abi::fs::{DirEntry, FileKind, NAME_MAX};
use crate::abi::{Errno, Result};
use crate::protected::{BLOCK_SIZE, is_name, verify};

/// A directory is held in memory whole. This is room for four million short names.
const MAX_SIZE: usize = 128 << 20;

/// The start of a slot. The name follows it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    /// 0 if the slot is unused.
    inode: U64,
    kind: u8,
    name_length: u8,
}

fn slot_size(name_length: usize) -> usize {
    (size_of::<Header>() + name_length).next_multiple_of(16)
}

/// What a name leads to.
#[derive(Clone, Copy)]
pub struct Target {
    pub inode: u64,
    pub kind: FileKind,
}

#[derive(Default)]
pub struct Directory {
    /// With the offset of each one's slot.
    entries: BTreeMap<Box<[u8]>, (Target, usize)>,
    /// The size and the offset of each unused slot.
    unused: BTreeSet<(usize, usize)>,
    size: usize,
    /// The slots that have changed, by offset.
    unsaved: BTreeMap<usize, Vec<u8>>,
}

impl Directory {
    pub fn load(blocks: &mut Blocks, contents: &mut Stream) -> Result<Self> {
        let bytes = contents.read_all(blocks, MAX_SIZE)?;
        let mut directory = Self::default();
        while let Some(rest @ [_, ..]) = bytes.get(directory.size..) {
            let (header, name) = Header::read_from_prefix(rest).map_err(|_| Errno::IO)?;
            let name = name.get(..header.name_length.into()).ok_or(Errno::IO)?;
            let (offset, size) = (directory.size, slot_size(name.len()));
            verify(!name.is_empty() && size <= rest.len())?;
            if header.inode == 0 {
                directory.unused.insert((size, offset));
            } else {
                let kind = FileKind::of_mode(u32::from(header.kind) << 12);
                let entry = (Target { inode: header.inode.get(), kind }, offset);
                verify(is_name(name) && directory.entries.insert(name.into(), entry).is_none())?;
            }
            directory.size += size;
        }
        Ok(directory)
    }

    pub fn save(&mut self, blocks: &mut Blocks, contents: &mut Stream) -> Result {
        contents.resize(blocks, self.size as u64)?;
        for (&offset, slot) in &self.unsaved {
            contents.write(blocks, offset as u64, slot)?;
        }
        self.unsaved.clear();
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, name: &[u8]) -> Option<Target> {
        self.entries.get(name).map(|entry| entry.0)
    }

    pub fn list(&self) -> Vec<DirEntry> {
        let entries = self.entries.iter();
        entries
            .map(|(name, &(Target { inode, kind }, _))| DirEntry {
                name: name.to_vec(),
                inode,
                kind,
            })
            .collect()
    }

    /// Checks that `name`, which is not here, can be added. Returns whether that takes a new block.
    pub fn admit(&self, name: &[u8]) -> Result<bool> {
        let size = slot_size(name.len());
        match () {
            () if name.len() > NAME_MAX => Err(Errno::NAMETOOLONG),
            () if !is_name(name) => Err(Errno::INVAL),
            () if self.unused_slot(size).is_some() => Ok(false),
            () if self.size + size > MAX_SIZE => Err(Errno::NOSPC),
            () => Ok(self.size + size > self.size.next_multiple_of(BLOCK_SIZE)),
        }
    }

    /// Makes a `name` that is here, or has been admitted, lead to `target`. Returns its slot.
    pub fn set(&mut self, name: &[u8], target: Target) -> Range<u64> {
        let size = slot_size(name.len());
        let offset = self.entries.get(name).map(|entry| entry.1);
        let offset = offset.or(self.unused_slot(size)).unwrap_or(self.size);
        self.unused.remove(&(size, offset));
        self.size = self.size.max(offset + size);
        self.entries.insert(name.into(), (target, offset));
        self.write_slot(offset, target, name)
    }

    /// Returns the slot that has changed, unless the directory is left with none.
    pub fn remove(&mut self, name: &[u8]) -> Option<Range<u64>> {
        let (_, offset) = self.entries.remove(name)?;
        if self.entries.is_empty() {
            *self = Self::default();
            return None;
        }
        self.unused.insert((slot_size(name.len()), offset));
        let nothing = Target { inode: 0, kind: FileKind::Unknown };
        Some(self.write_slot(offset, nothing, &[0; NAME_MAX][..name.len()]))
    }

    fn unused_slot(&self, size: usize) -> Option<usize> {
        self.unused.range((size, 0)..(size + 1, 0)).next().map(|slot| slot.1)
    }

    fn write_slot(
        &mut self,
        offset: usize,
        Target { inode, kind }: Target,
        name: &[u8],
    ) -> Range<u64> {
        let header =
            Header { inode: inode.into(), kind: kind as u8, name_length: name.len() as u8 };
        let mut slot = [header.as_bytes(), name].concat();
        slot.resize(slot_size(name.len()), 0);
        self.unsaved.insert(offset, slot);
        offset as u64..(offset + slot_size(name.len())) as u64
    }
}

//! Directory operations: lookup, link, unlink and rename.

use alloc::vec::Vec;

use super::Store;
use super::directory::{Directory, Target};
use super::operation::Operation;
use super::reservation::Cost;
use crate::abi::fs::{DirEntry, FileKind, RenameFlags};
use crate::abi::{Errno, Result};
use crate::protected::verify;

/// The inode of a directory, and a name in it.
pub type EntryName<'a> = (u64, &'a [u8]);

/// The most names that a file may have, and the most directories that one may hold.
const MAX_LINKS: u32 = i32::MAX as u32;

impl Store {
    pub fn lookup(&mut self, place: EntryName<'_>) -> Result<u64> {
        self.trim();
        Ok(self.entry(place)?.ok_or(Errno::NOENT)?.inode)
    }

    pub fn list(&mut self, directory: u64) -> Result<Vec<DirEntry>> {
        self.trim();
        Ok(self.directory(directory)?.list())
    }

    /// Gives `inode` a name. A directory can be given only its first.
    pub fn link(&mut self, place: EntryName<'_>, inode: u64) -> Result {
        self.trim();
        if self.entry(place)?.is_some() {
            return Err(Errno::EXIST);
        }
        let cost = self.admit(place)?;
        let file = self.inode(inode)?.0.metadata;
        let links = match (file.kind, file.links) {
            (FileKind::Directory, 0) => 2,
            (FileKind::Directory, _) => return Err(Errno::PERM),
            (_, MAX_LINKS..) => return Err(Errno::MLINK),
            _ => 1,
        };
        self.make_room(cost)?;
        self.log(Operation::Link(place, inode))?;
        self.relink(inode, links)?;
        self.set_entry(place, Some(Target { inode, kind: file.kind }))
    }

    /// Removes a name. If it was a file's last, the file stays until it is
    /// [forgotten](Self::forget).
    pub fn remove(&mut self, place: EntryName<'_>) -> Result {
        self.trim();
        let target = self.entry(place)?.ok_or(Errno::NOENT)?;
        self.check_removable(target)?;
        self.make_room(Cost::IN_PLACE)?;
        self.log(Operation::Remove(place))?;
        self.lose_name(target)?;
        self.set_entry(place, None)
    }

    /// The caller sees to it that no directory goes inside itself.
    pub fn rename(&mut self, from: EntryName<'_>, to: EntryName<'_>, flags: RenameFlags) -> Result {
        self.trim();
        let moved = self.entry(from)?.ok_or(Errno::NOENT)?;
        let displaced = self.entry(to)?;
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        let mut cost = Cost::IN_PLACE;
        match displaced {
            None if exchange => return Err(Errno::NOENT),
            None => cost = self.admit(to)?,
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            Some(other) if other.inode == moved.inode => return Ok(()),
            Some(_) if exchange => {}
            Some(other) => match (is_directory(moved), is_directory(other)) {
                (true, false) => return Err(Errno::NOTDIR),
                (false, true) => return Err(Errno::ISDIR),
                _ => self.check_removable(other)?,
            },
        }
        self.make_room(cost)?;
        self.log(Operation::Rename(from, to, flags.bits()))?;
        match displaced {
            Some(other) if exchange => self.relink(other.inode, 0)?,
            Some(other) => self.lose_name(other)?,
            None => {}
        }
        self.relink(moved.inode, 0)?;
        self.set_entry(to, Some(moved))?;
        self.set_entry(from, displaced.filter(|_| exchange))
    }

    /// What a name leads to. Both the directory's inode and that one are left in memory.
    fn entry(&mut self, (directory, name): EntryName<'_>) -> Result<Option<Target>> {
        let Some(target) = self.directory(directory)?.get(name) else { return Ok(None) };
        let file = self.inode(target.inode)?.0.metadata;
        verify(file.kind == target.kind && file.links > 0).map(|()| Some(target))
    }

    fn directory(&mut self, number: u64) -> Result<&mut Directory> {
        let is_loaded = self.directories.contains_key(&number);
        let (inode, blocks) = self.inode(number)?;
        if inode.metadata.kind != FileKind::Directory {
            return Err(Errno::NOTDIR);
        }
        if !is_loaded {
            let directory = Directory::load(blocks, &mut inode.contents)?;
            self.directories.insert(number, directory);
        }
        self.directories.get_mut(&number).ok_or(Errno::IO)
    }

    /// Checks that a name that is not there can be added.
    fn admit(&mut self, (directory, name): EntryName<'_>) -> Result<Cost> {
        match self.inode(directory)?.0.metadata.links {
            0 => Err(Errno::NOENT),
            MAX_LINKS.. => Err(Errno::MLINK),
            _ => self.directory(directory)?.admit(name).map(Cost::new),
        }
    }

    fn check_removable(&mut self, target: Target) -> Result {
        if is_directory(target) && !self.directory(target.inode)?.is_empty() {
            return Err(Errno::NOTEMPTY);
        }
        Ok(())
    }

    fn lose_name(&mut self, target: Target) -> Result {
        self.relink(target.inode, if is_directory(target) { -2 } else { -1 })
    }

    /// Makes a name lead to `target`, or nowhere, and counts the `..` entries that come and go.
    fn set_entry(&mut self, (number, name): EntryName<'_>, target: Option<Target>) -> Result {
        let directory = self.directory(number)?;
        let old = directory.get(name);
        let slot = match target {
            Some(target) => Some(directory.set(name, target)),
            None => directory.remove(name),
        };
        if let Some(slot) = slot {
            self.defer(number, slot);
        }
        let dot_dots = |target: Option<Target>| i32::from(target.is_some_and(is_directory));
        self.relink(number, dot_dots(target) - dot_dots(old))?;
        self.modify(number).map(drop)
    }
}

fn is_directory(target: Target) -> bool {
    target.kind == FileKind::Directory
}

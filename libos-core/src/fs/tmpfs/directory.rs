//! Directories, and the changes of name that keep link counts right.
//!
//! The caller's own checks may have been overtaken by another thread's change, so whatever the
//! shape of the tree depends on is checked again here, under the volume's lock.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::{iter, mem};

use super::node::{Body, Node};
use crate::abi::fs::{DirEntry, FileKind, RenameFlags};
use crate::abi::{Errno, Result};
use crate::sync::{Mutex, MutexGuard};

#[derive(Default)]
pub struct Directory {
    pub(super) entries: BTreeMap<Box<[u8]>, Arc<Node>>,
    parent: Weak<Mutex<Directory>>,
}

impl Directory {
    /// Linux's tmpfs counts 20 bytes for each entry, `.` and `..` among them.
    pub fn size(&self) -> u64 {
        (self.entries.len() as u64 + 2) * 20
    }

    pub fn list(&self) -> Vec<DirEntry> {
        (self.entries.iter())
            .map(|(name, node)| DirEntry {
                name: name.to_vec(),
                inode: node.id.inode,
                kind: node.kind,
            })
            .collect()
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        // A loop, since recursion through a very deep tree would overflow the kernel's stack.
        let mut orphans: Vec<_> = mem::take(&mut self.entries).into_values().collect();
        while let Some(orphan) = orphans.pop() {
            if let Some(node) = Arc::into_inner(orphan)
                && let Ok(mut directory) = node.directory()
            {
                orphans.extend(mem::take(&mut directory.entries).into_values());
            }
        }
    }
}

impl Node {
    fn as_directory(&self) -> Result<&Arc<Mutex<Directory>>> {
        match &self.body {
            Body::Directory(directory) => Ok(directory),
            _ => Err(Errno::NOTDIR),
        }
    }

    pub fn directory(&self) -> Result<MutexGuard<'_, Directory>> {
        Ok(self.as_directory()?.lock())
    }

    pub fn entry(&self, name: &[u8]) -> Result<Option<Arc<Self>>> {
        Ok(self.directory()?.entries.get(name).cloned())
    }

    /// Gives a new node its first name.
    pub fn add_new(&self, name: &[u8], node: &Arc<Self>) -> Result {
        let _names = self.volume.names.lock();
        self.check_vacant(name)?;
        self.set_entry(name, Some(node))
    }

    pub fn add_link(&self, name: &[u8], node: &Arc<Self>) -> Result {
        let _names = self.volume.names.lock();
        self.check_vacant(name)?;
        if node.kind == FileKind::Directory {
            return Err(Errno::PERM);
        }
        node.relinked(1);
        self.set_entry(name, Some(node))
    }

    /// Removes `name`, which the caller took to be of the given kind.
    pub fn remove_entry(&self, name: &[u8], kind: FileKind) -> Result {
        let _names = self.volume.names.lock();
        let node = self.entry(name)?.ok_or(Errno::NOENT)?;
        node.lose_name(kind)?;
        self.set_entry(name, None)
    }

    pub fn move_entry(
        &self,
        name: &[u8],
        to: &Self,
        new_name: &[u8],
        flags: RenameFlags,
    ) -> Result {
        let _names = self.volume.names.lock();
        let moved = self.entry(name)?.ok_or(Errno::NOENT)?;
        let displaced = to.entry(new_name)?;
        let exchange = flags.contains(RenameFlags::EXCHANGE);
        if moved.holds(to) {
            return Err(Errno::INVAL);
        }
        match &displaced {
            None if exchange => return Err(Errno::NOENT),
            None => to.check_vacant(new_name)?,
            Some(_) if flags.contains(RenameFlags::NOREPLACE) => return Err(Errno::EXIST),
            Some(other) if other.id == moved.id => return Ok(()),
            Some(other) if exchange && other.holds(self) => return Err(Errno::INVAL),
            Some(other) if exchange => other.relinked(0),
            Some(other) => other.lose_name(moved.kind)?,
        }
        moved.relinked(0);
        to.set_entry(new_name, Some(&moved))?;
        self.set_entry(name, displaced.as_ref().filter(|_| exchange))
    }

    fn check_vacant(&self, name: &[u8]) -> Result {
        if self.metadata.lock().links == 0 {
            return Err(Errno::NOENT);
        }
        if self.directory()?.entries.contains_key(name) { Err(Errno::EXIST) } else { Ok(()) }
    }

    /// Gives up one name, to a caller that expects a file of the given kind there.
    fn lose_name(&self, expected: FileKind) -> Result {
        let links = match (self.kind, expected) {
            (FileKind::Directory, FileKind::Directory) if self.directory()?.entries.is_empty() => 2,
            (FileKind::Directory, FileKind::Directory) => return Err(Errno::NOTEMPTY),
            (FileKind::Directory, _) => return Err(Errno::ISDIR),
            (_, FileKind::Directory) => return Err(Errno::NOTDIR),
            _ => 1,
        };
        self.relinked(-links);
        Ok(())
    }

    /// Makes `name` lead to `node`, or nowhere, and counts the `..` entries that come and go.
    pub(super) fn set_entry(&self, name: &[u8], node: Option<&Arc<Self>>) -> Result {
        let this = self.as_directory()?;
        if let Some(Ok(mut child)) = node.map(|node| node.directory()) {
            child.parent = Arc::downgrade(this);
        }
        let old = match node {
            Some(node) => this.lock().entries.insert(name.into(), node.clone()),
            None => this.lock().entries.remove(name),
        };
        let dot_dots =
            |node: Option<&Arc<Self>>| i32::from(node.is_some_and(|n| n.as_directory().is_ok()));
        self.relinked(dot_dots(node) - dot_dots(old.as_ref()));
        self.modified();
        Ok(())
    }

    /// Whether this is the directory `inner`, or one above it.
    fn holds(&self, inner: &Self) -> bool {
        let (Ok(this), Ok(inner)) = (self.as_directory(), inner.as_directory()) else {
            return false;
        };
        iter::successors(Some(inner.clone()), |directory| directory.lock().parent.upgrade())
            .any(|directory| Arc::ptr_eq(&directory, this))
    }
}

//! An open directory, for `getdents`, like Linux's `fs/readdir.c`.
//!
//! It is listed once, at the first read and again after a rewind, and a position is an index into
//! that listing. So no entry is missed or repeated, whatever is made or removed meanwhile.

use alloc::sync::Arc;
use alloc::vec::Vec;

use zerocopy::{Immutable, IntoBytes};

use super::{Dentry, FileOps, Io, Seeking};
use crate::abi::fs::{DirEntry, OpenFlags, Whence};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::exec;
use crate::fs::File;
use crate::fs::saved::FileState;
use crate::guest::Sink;
use crate::pal::{Handle, host_io};
use crate::policy::Act;
use crate::process::Task;
use crate::sync::Mutex;

pub struct OpenDirectory {
    dentry: Arc<Dentry>,
    held: Option<Arc<Handle>>,
    pub(super) cursor: Mutex<Cursor>,
}

#[derive(Default)]
pub(super) struct Cursor {
    pub(super) listing: Option<Vec<DirEntry>>,
    pub(super) position: usize,
}

/// Where a record has its entry's kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// `struct linux_dirent`
    KindLast,
    /// `struct linux_dirent64`
    KindFirst,
}

/// How a record starts, in either layout.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct Header {
    inode: u64,
    next: u64,
    length: u16,
}

impl Layout {
    /// Appends the record of `entry`, unless `records` would then be longer than `room`.
    fn append(self, entry: &DirEntry, next: usize, records: &mut Vec<u8>, room: usize) -> bool {
        let length = (size_of::<Header>() + entry.name.len() + 2).next_multiple_of(8);
        let end = records.len() + length;
        if end > room {
            return false;
        }
        let header = Header { inode: entry.inode, next: next as u64, length: length as u16 };
        records.extend_from_slice(header.as_bytes());
        records.extend((self == Self::KindFirst).then_some(entry.kind as u8));
        records.extend_from_slice(&entry.name);
        records.resize(end - 1, 0);
        records.push(if self == Self::KindLast { entry.kind as u8 } else { 0 });
        true
    }
}

impl OpenDirectory {
    pub fn new(dentry: Arc<Dentry>) -> Result<Self> {
        Ok(Self { held: dentry.inode.hold()?, dentry, cursor: Mutex::default() })
    }

    /// Stores as many whole records as fit.
    pub fn read_entries(&self, task: &Task, layout: Layout, into: &mut Sink<'_>) -> Result<usize> {
        let Cursor { listing, position } = &mut *self.cursor.lock();
        let listing = match listing {
            Some(listing) => listing,
            None => listing.insert(self.list(task)?),
        };
        let (mut records, mut next) = (Vec::new(), *position);
        while let Some(entry) = listing.get(next) {
            if !layout.append(entry, next + 1, &mut records, into.remaining()) {
                break;
            }
            next += 1;
        }
        if records.is_empty() && next < listing.len() {
            return Err(Errno::INVAL);
        }
        into.write_all(&records)?;
        *position = next;
        self.dentry.notify(InotifyMask::ACCESS);
        Ok(records.len())
    }

    fn list(&self, task: &Task) -> Result<Vec<DirEntry>> {
        let dentry = &self.dentry;
        dentry.check_alive()?;
        let entry = |name: &[u8], of: &Dentry| DirEntry {
            name: name.into(),
            inode: of.inode.id().inode,
            kind: of.kind,
        };
        let parent = dentry.parent();
        let mut listing = Vec::from([entry(b".", dentry)]);
        listing.push(entry(b"..", parent.as_ref().unwrap_or(dentry)));
        listing.append(&mut dentry.inode.list(task)?);
        task.kernel.note_file(Act::Listed, dentry, b"");
        for mounted in dentry.mounted() {
            let name = mounted.name();
            listing.retain(|covered| covered.name != *name);
            let is_hidden = parent.is_none() && exec::is_reserved(&[b"/", &*name].concat());
            listing.extend((!is_hidden).then(|| entry(&name, &mounted)));
        }
        Ok(listing)
    }
}

impl FileOps for OpenDirectory {
    fn save(&self, saver: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        let Cursor { listing, position } = &*self.cursor.lock();
        let entry = |it: &DirEntry| (it.name.clone(), it.inode, it.kind.mode_bits());
        let listing = listing.as_ref().filter(|_| saver.migrated.is_none());
        let listing = listing.map(|listing| listing.iter().map(entry).collect());
        Ok(FileState::Directory { position: *position as u64, listing })
    }

    fn seeking(&self) -> Seeking {
        Seeking::Own
    }

    fn read(&self, _: &mut Io<'_>, _: &mut Sink<'_>) -> Result<usize> {
        Err(Errno::ISDIR)
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let mut cursor = self.cursor.lock();
        let target = match whence {
            Whence::Start => usize::try_from(offset).ok(),
            Whence::Current => cursor.position.checked_add_signed(offset as isize),
            _ => None,
        };
        cursor.position = target.filter(|&target| target as i64 >= 0).ok_or(Errno::INVAL)?;
        if cursor.position == 0 {
            cursor.listing = None;
        }
        Ok(cursor.position as u64)
    }

    fn lock_carrier(&self) -> Result<Option<Arc<Handle>>> {
        // The handle that a host directory has only names it, and cannot be locked.
        let reopen = |path| host_io().open(path, b".", OpenFlags::DIRECTORY, 0);
        Ok(self.held.as_deref().map(reopen).transpose()?.map(Arc::new))
    }

    fn sync(&self, _data_only: bool) -> Result {
        self.dentry.inode.sync_directory()
    }
}

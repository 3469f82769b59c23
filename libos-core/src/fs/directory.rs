//! An open directory, for `getdents`, like Linux's `fs/readdir.c`.
//!
//! It has one [`Listing`] from its first read until a rewind. So an entry that stays is neither
//! missed nor repeated, whatever else is made or removed meanwhile.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem;

use super::listing::Listing;
use super::{Coherence, Dentry, FileOps, Io, Seeking, host};
use crate::abi::dirent::{self, Layout};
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
    /// A host directory that is open for reading, if the guest is to see its entries as they are.
    readable: Option<Arc<Handle>>,
    cursor: Mutex<Cursor>,
}

#[derive(Default)]
struct Cursor {
    listing: Option<Listing>,
    position: usize,
    /// Whether the host's position in `readable` has moved.
    was_read: bool,
}

impl OpenDirectory {
    pub fn new(dentry: Arc<Dentry>) -> Result<Self> {
        Ok(Self { held: dentry.inode.hold()?, readable: None, dentry, cursor: Mutex::default() })
    }

    /// Has the host open the directory, which also judges the caller's permission. `None` if the
    /// host refuses, or if the kernel has anything to add to the listing or to report of it.
    pub(super) fn of_host(task: &Task, dentry: &Arc<Dentry>) -> Option<Self> {
        let is_plain = dentry.mount.coherence == Coherence::Volatile
            && !dentry.leads_to_mount()
            && !dentry.mount.watches.any()
            && !task.kernel.config.learn;
        if !is_plain || !dentry.inode.judged_by_host(&task.credentials()) {
            return None;
        }
        Some(Self::over(dentry, host::open_listing(&dentry.inode)?))
    }

    /// With a handle that holds the host directory, and one that is open for reading it.
    pub(super) fn over(dentry: &Arc<Dentry>, handles: [Arc<Handle>; 2]) -> Self {
        let [held, readable] = handles.map(Some);
        Self { dentry: dentry.clone(), held, readable, cursor: Mutex::default() }
    }

    /// Goes on from where a checkpoint left off.
    pub(super) fn restore(&self, entries: Option<Vec<DirEntry>>, position: usize) {
        let listing = entries.as_deref().map(Listing::of);
        *self.cursor.lock() = Cursor { listing, position, was_read: false };
    }

    /// Stores as many whole records as fit.
    pub fn read_entries(&self, task: &Task, layout: Layout, into: &mut Sink<'_>) -> Result<usize> {
        let Cursor { listing, position, was_read } = &mut *self.cursor.lock();
        let listing = match listing {
            Some(listing) => listing,
            None => listing.insert(
                match self.readable.clone().filter(|_| !self.dentry.leads_to_mount()) {
                    Some(directory) => Listing::of_host(directory, mem::replace(was_read, true))?,
                    None => Listing::of(&self.list(task)?),
                },
            ),
        };
        let (records, next) = listing.read(*position, into.remaining())?;
        if layout == Layout::KindFirst {
            into.write_all(records)?;
        } else {
            let mut converted = Vec::new();
            dirent::records(records)
                .for_each(|it| layout.append(&it.entry(), it.header.next, &mut converted));
            into.write_all(&converted)?;
        }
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
        let Cursor { listing, position, .. } = &mut *self.cursor.lock();
        let entry = |it: DirEntry| (it.name, it.inode, it.kind.mode_bits());
        let listing = listing.as_mut().filter(|_| saver.migrated.is_none()).map(Listing::entries);
        let listing = listing.transpose()?.map(|entries| entries.map(entry).collect());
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
        // A host directory's handle may only name it, and may be shared. A lock needs one of its own.
        let reopen = |path| host_io().open(path, b".", OpenFlags::DIRECTORY, 0);
        Ok(self.held.as_deref().map(reopen).transpose()?.map(Arc::new))
    }

    fn sync(&self, _data_only: bool) -> Result {
        self.dentry.inode.sync_directory()
    }
}

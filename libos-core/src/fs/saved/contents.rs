//! The bytes of regular files, as the kernel reads them, and as it copies them into an image.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::any::Any;
use core::ops::Range;

use super::SavedDentry;
use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags, Whence};
use crate::abi::memory::{PAGE_SIZE, page_down};
use crate::abi::{Errno, Result};
use crate::checkpoint::{CHUNK, CheckpointResult, ErrorContext, Index, Saver, StoredRange, quoted};
use crate::fs::host::HostStream;
use crate::fs::{Coherence, Dentry, File, FileOps, HostFile, Inode, Io, tmpfs};
use crate::pal::{CheckpointError, host_io};
use crate::process::Task;

/// No watcher hears of such reading, and it leaves no time of access.
pub(super) const QUIETLY: OpenFlags = OpenFlags::RDONLY.union(OpenFlags::NOATIME);

pub fn is_blank(page: &[u8]) -> bool {
    static BLANK: [u8; PAGE_SIZE as usize] = [0; _];
    page == &BLANK[..page.len()]
}

/// Whether it is a regular file that outlasts the sandbox.
fn is_stored(dentry: &Dentry) -> bool {
    dentry.kind == FileKind::Regular && !tmpfs::saved::holds(&dentry.inode)
}

/// A regular file, opened for the kernel to read.
pub struct Contents<'a> {
    task: &'a Task,
    source: Source<'a>,
    pub metadata: Metadata,
}

enum Source<'a> {
    Own(Box<dyn FileOps>),
    Open(&'a File),
}

impl Source<'_> {
    fn ops(&self) -> &dyn FileOps {
        match self {
            Self::Own(ops) => &**ops,
            Self::Open(file) => &*file.ops,
        }
    }

    fn is<T: FileOps>(&self) -> bool {
        (self.ops() as &dyn Any).is::<T>()
    }
}

impl<'a> Contents<'a> {
    /// `None` if the file cannot be read, or if its name now leads to another.
    pub fn of(task: &'a Task, inode: &Arc<dyn Inode>) -> Option<Self> {
        let regular = Some(inode.clone()).filter(|inode| inode.kind() == FileKind::Regular);
        let ops = regular?.open(task, QUIETLY).ok()?;
        // What the kernel remembers of the system view may be out of date.
        let metadata = match (&*ops as &dyn Any).downcast_ref::<HostFile>() {
            Some(file) => host_io().metadata(file.handle(), b""),
            None => inode.metadata(),
        };
        let metadata = metadata.ok().filter(|it| it.id == inode.id())?;
        Some(Self { task, source: Source::Own(ops), metadata })
    }

    /// Reads through `file`, whose offset does not move. `None` if it cannot be read.
    pub fn of_open(task: &'a Task, file: &'a File) -> Option<Self> {
        let metadata = file.metadata().ok()?;
        let is_readable = metadata.kind == FileKind::Regular && file.flags().readable();
        is_readable.then_some(Self { task, source: Source::Open(file), metadata })
    }

    pub(super) fn is_hosts(&self) -> bool {
        self.source.is::<HostFile>()
    }

    /// Whether it is of the system view, and the host has put another file in its place.
    pub fn is_replaced(&self, dentry: &Dentry) -> bool {
        self.metadata.links == 0 && dentry.mount.coherence == Coherence::Cached
    }

    /// Fills `buffer`, with zeros past the end of the file.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result {
        while !buffer.is_empty() {
            let mut io = Io { task: self.task, flags: QUIETLY, offset: Some(offset) };
            match self.source.ops().read(&mut io, &mut (&mut *buffer).into())? {
                0 => break,
                count => (offset, buffer) = (offset + count as u64, &mut buffer[count..]),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    /// Shows `visit` each page of `range` that is not blank, with its offset.
    pub(super) fn pages(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]) -> Result,
    ) -> Result {
        let (mut next, end) = (range.start, range.end.min(self.metadata.size));
        let mut buffer = vec![0; CHUNK.min(end.saturating_sub(next) as usize)];
        while next < end {
            // The search for data would move a stream's offset, which is the host's.
            let data = match self.source.is::<HostStream>() {
                true => Ok(next),
                false => self.source.ops().seek(next as i64, Whence::Data),
            };
            let start = match data {
                Err(Errno::NXIO) => break,
                data => page_down(data.unwrap_or(next)).clamp(next, end),
            };
            let piece = &mut buffer[..CHUNK.min((end - start) as usize)];
            self.read(start, piece)?;
            let pages = (start..).step_by(PAGE_SIZE as usize).zip(piece.chunks(PAGE_SIZE as usize));
            pages.filter(|(_, page)| !is_blank(page)).try_for_each(|(at, page)| visit(at, page))?;
            next = start + piece.len() as u64;
        }
        Ok(())
    }

    pub fn store(&self, saver: &mut Saver<'_>, range: Range<u64>) -> Result<Vec<StoredRange>> {
        let mut stored_ranges = Vec::new();
        self.pages(range, |at, page| saver.output.store(at, page, &mut stored_ranges))?;
        Ok(stored_ranges)
    }
}

/// The tmpfs nodes that stand in for other files.
#[derive(Default)]
pub struct Copies {
    /// Each with the parts that it has been given.
    nodes: BTreeMap<FileId, (Index, Vec<Range<u64>>)>,
    /// The dentry indexes of shared memory.
    shared: BTreeMap<FileId, Index>,
}

impl Saver<'_> {
    /// The node that stands in for a file. It is all holes until it is filled.
    pub(super) fn copy_of(&mut self, metadata: &Metadata) -> Index {
        let new = || (self.snapshot.tmpfs.add_stand_in(metadata), Vec::new());
        self.copies.nodes.entry(metadata.id).or_insert_with(new).0
    }

    /// If a node stands in for `file`: that, and the parts of `range` that it still lacks.
    fn wanted(&mut self, file: FileId, range: Range<u64>) -> Option<(Index, Vec<Range<u64>>)> {
        let (node, filled) = self.copies.nodes.get_mut(&file)?;
        let mut wanted = vec![range];
        for had in &*filled {
            let around =
                |it: Range<u64>| [it.start..it.end.min(had.start), it.start.max(had.end)..it.end];
            wanted = wanted.into_iter().flat_map(around).filter(|it| !it.is_empty()).collect();
        }
        filled.extend_from_slice(&wanted);
        Some((*node, wanted))
    }

    /// Copies `range` of a file into the node that stands in for it, if one does.
    pub(super) fn fill(
        &mut self,
        dentry: &Arc<Dentry>,
        file: &Contents<'_>,
        range: Range<u64>,
    ) -> CheckpointResult {
        let Some((node, wanted)) = self.wanted(file.metadata.id, range) else { return Ok(()) };
        for part in wanted {
            let stored = file.store(self, part);
            let stored_ranges =
                stored.with_context(|| format!("cannot copy {}", quoted(&dentry.path_to(b""))))?;
            self.snapshot.tmpfs.extend(node, file.metadata.size, stored_ranges);
        }
        Ok(())
    }

    /// The dentry index of a file of which `extent` is mapped. `writes` is whether a shared mapping
    /// may be written to, and `None` for a private one.
    pub fn mapped_dentry(
        &mut self,
        (dentry, file): (&Arc<Dentry>, &Contents<'_>),
        extent: Range<u64>,
        writes: Option<bool>,
    ) -> CheckpointResult<Index> {
        let dentry_index = self.dentry(dentry)?;
        if writes == Some(true) {
            self.check_no_write_is_lost(dentry_index, dentry)?;
        }
        self.fill(dentry, file, extent.clone())?;
        self.note_mapped(dentry_index, dentry, extent, writes);
        Ok(dentry_index)
    }

    /// Refuses to let a copy stand in for a stored file that the guest may write to, since whoever
    /// reads that file would miss all that is written to the copy.
    pub(super) fn check_no_write_is_lost(
        &self,
        dentry_index: Index,
        dentry: &Arc<Dentry>,
    ) -> CheckpointResult {
        let is_copied =
            matches!(self.snapshot.dentries[dentry_index], SavedDentry::Unlisted { .. });
        let is_deleted = || dentry.inode.metadata().is_ok_and(|it| it.links == 0);
        if !is_copied || !is_stored(dentry) || is_deleted() {
            return Ok(());
        }
        Err(self.lost_writes(dentry))
    }

    /// As [`check_no_write_is_lost`](Self::check_no_write_is_lost), for a file that is mapped for
    /// writing and cannot be opened again.
    pub fn check_no_store_is_lost(&self, dentry: &Arc<Dentry>) -> CheckpointResult {
        let is_lost = is_stored(dentry) && !dentry.is_removed();
        if is_lost { Err(self.lost_writes(dentry)) } else { Ok(()) }
    }

    fn lost_writes(&self, dentry: &Arc<Dentry>) -> CheckpointError {
        let path = quoted(&dentry.path_to(b""));
        match self.migrated {
            Some(_) => {
                CheckpointError::busy(format!("{path} is open for writing, and would stay behind"))
            }
            None => {
                CheckpointError::of(format!("{path} is open for writing, but has lost that name"))
            }
        }
    }

    /// The dentry index of shared memory, of which `scan` shows the pages in `extent`, with their
    /// offsets.
    pub fn shared_memory(
        &mut self,
        id: FileId,
        extent: Range<u64>,
        scan: impl FnOnce(&mut dyn FnMut(u64, &[u8]) -> Result) -> Result,
    ) -> CheckpointResult<Index> {
        self.copy_of(&Metadata::new(id, FileKind::Regular, 0o600));
        let (node, wanted) = self.wanted(id, extent.clone()).unwrap_or_default();
        let mut stored_ranges = Vec::new();
        if !wanted.is_empty() {
            scan(&mut |at, page| match wanted.iter().any(|part| part.contains(&at)) {
                true if !is_blank(page) => self.output.store(at, page, &mut stored_ranges),
                _ => Ok(()),
            })
            .with_context(|| "cannot save shared memory".into())?;
        }
        self.snapshot.tmpfs.extend(node, extent.end, stored_ranges);
        let dentries = &mut self.snapshot.dentries;
        Ok(*self.copies.shared.entry(id).or_insert_with(|| {
            dentries.push(SavedDentry::Unlisted {
                parent: None,
                name: b"/dev/zero (deleted)".into(),
                node,
            });
            dentries.len() - 1
        }))
    }
}

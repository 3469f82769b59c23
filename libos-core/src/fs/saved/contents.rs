//! The bytes of regular files: copied into an image, or vouched for by a hash.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::any::Any;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Place;
use crate::abi::fs::{FileId, FileKind, Metadata, OpenFlags, Whence};
use crate::abi::memory::{PAGE_SIZE, page_down};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::checkpoint::{Attempt, Blame, CHUNK, Index, Loader, Saver, Stretch, quoted};
use crate::fs::{Coherence, Dentry, FileOps, HostFile, Inode, Io, tmpfs};
use crate::pal::{Setback, pal};
use crate::process::Task;

/// No watcher hears of such reading, and it leaves no time of access.
const QUIETLY: OpenFlags = OpenFlags::RDONLY.union(OpenFlags::NOATIME);

pub fn is_blank(page: &[u8]) -> bool {
    static BLANK: [u8; PAGE_SIZE as usize] = [0; _];
    page == &BLANK[..page.len()]
}

/// A regular file, opened for the kernel to read.
pub struct Contents<'a> {
    task: &'a Task,
    ops: Box<dyn FileOps>,
    pub metadata: Metadata,
}

impl<'a> Contents<'a> {
    /// `None` if the file cannot be read, or if its name now leads to another.
    pub fn of(task: &'a Task, inode: &Arc<dyn Inode>) -> Option<Self> {
        let regular = Some(inode.clone()).filter(|inode| inode.kind() == FileKind::Regular);
        let ops = regular?.open(task, QUIETLY).ok()?;
        // What the kernel remembers of the system view may be out of date.
        let metadata = match (&*ops as &dyn Any).downcast_ref::<HostFile>() {
            Some(file) => pal().metadata(file.handle(), b""),
            None => inode.metadata(),
        };
        Some(Self { task, ops, metadata: metadata.ok().filter(|it| it.id == inode.id())? })
    }

    /// Whether the host has put another file in its place, which the system view does not notice.
    pub fn is_replaced(&self, dentry: Option<&Arc<Dentry>>) -> bool {
        self.metadata.links == 0 && dentry.is_some_and(|it| it.mount.coherence == Coherence::Fixed)
    }

    /// Fills `buffer`, with zeros past the end of the file.
    pub fn read(&self, mut offset: u64, mut buffer: &mut [u8]) -> Result {
        while !buffer.is_empty() {
            let mut io = Io { task: self.task, flags: QUIETLY, offset: Some(offset) };
            match self.ops.read(&mut io, &mut (&mut *buffer).into())? {
                0 => break,
                count => (offset, buffer) = (offset + count as u64, &mut buffer[count..]),
            }
        }
        buffer.fill(0);
        Ok(())
    }

    /// Shows `visit` each page of `range` that is not blank, with its offset.
    fn pages(&self, range: Range<u64>, mut visit: impl FnMut(u64, &[u8]) -> Result) -> Result {
        let (mut next, end) = (range.start, range.end.min(self.metadata.size));
        let mut buffer = vec![0; CHUNK.min(end.saturating_sub(next) as usize)];
        while next < end {
            let start = match self.ops.seek(next as i64, Whence::Data) {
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

    pub fn store(&self, saver: &mut Saver<'_>, range: Range<u64>) -> Result<Vec<Stretch>> {
        let mut stretches = Vec::new();
        self.pages(range, |at, page| saver.output.store(at, page, &mut stretches))?;
        Ok(stretches)
    }

    fn digest(&self) -> Result<[u8; 32]> {
        let mut hasher = Sha256::new_with_prefix(self.metadata.size.to_le_bytes());
        self.pages(0..u64::MAX, |at, page| {
            hasher.update(at.to_le_bytes());
            hasher.update(page);
            Ok(())
        })?;
        Ok(hasher.finalize().into())
    }

    fn stamp(&self) -> Option<Stamp> {
        let Metadata { id: FileId { device, inode }, size, modified, changed, .. } = self.metadata;
        let is_hosts = (&*self.ops as &dyn Any).is::<HostFile>();
        is_hosts.then_some(Stamp { device, inode, size, modified, changed })
    }
}

/// What a mapped file must still be.
#[derive(Serialize, Deserialize)]
pub struct Fingerprint {
    place: Index,
    /// A file that still has this need not be read.
    stamp: Option<Stamp>,
    digest: [u8; 32],
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Stamp {
    device: u64,
    inode: u64,
    size: u64,
    modified: Timespec,
    changed: Timespec,
}

impl Fingerprint {
    pub(super) fn check(&self, loader: &Loader<'_>) -> Attempt {
        let dentry = loader.open(self.place, QUIETLY)?.dentry.clone();
        let is_same = |file: Contents<'_>| {
            self.stamp.is_some() && self.stamp == file.stamp() || file.digest() == Ok(self.digest)
        };
        if Contents::of(loader.task, &dentry.inode).is_some_and(is_same) {
            return Ok(());
        }
        Err(Setback::of(format!("the mapped file {} has changed", quoted(&dentry.path_to(b"")))))
    }
}

/// The tmpfs nodes that stand in for other files, and the fingerprints of those that need none.
#[derive(Default)]
pub struct Copies {
    /// Each with the parts that it has been given.
    nodes: BTreeMap<FileId, (Index, Vec<Range<u64>>)>,
    /// The places of shared memory.
    shared: BTreeMap<FileId, Index>,
    /// By place.
    fingerprints: BTreeMap<Index, Index>,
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
    ) -> Attempt {
        let Some((node, wanted)) = self.wanted(file.metadata.id, range) else { return Ok(()) };
        for part in wanted {
            let stored = file.store(self, part);
            let stretches =
                stored.blame(|| format!("cannot copy {}", quoted(&dentry.path_to(b""))))?;
            self.snapshot.tmpfs.extend(node, file.metadata.size, stretches);
        }
        Ok(())
    }

    /// The place of a file of which `extent` is mapped.
    pub fn mapped_place(
        &mut self,
        (dentry, file): (&Arc<Dentry>, &Contents<'_>),
        extent: Range<u64>,
        is_shared: bool,
    ) -> Attempt<Index> {
        let place = self.place(dentry)?;
        self.fill(dentry, file, extent)?;
        let is_found = matches!(self.snapshot.places[place], Place::Path(_));
        if !is_found || self.luggage.is_some() || tmpfs::saved::holds(&dentry.inode) {
            return Ok(place);
        }
        let list = &mut self.snapshot.fingerprints;
        let index = *self.copies.fingerprints.entry(place).or_insert(list.len());
        if index == list.len() {
            let digest =
                file.digest().blame(|| format!("cannot read {}", quoted(&dentry.path_to(b""))))?;
            list.push(Fingerprint { place, stamp: file.stamp(), digest });
        }
        // A write through a mapping need not change a file's times.
        list[index].stamp.take_if(|_| is_shared);
        Ok(place)
    }

    /// The place of shared memory, of which `scan` shows the pages in `extent`, with their offsets.
    pub fn shared_memory(
        &mut self,
        id: FileId,
        extent: Range<u64>,
        scan: impl FnOnce(&mut dyn FnMut(u64, &[u8]) -> Result) -> Result,
    ) -> Attempt<Index> {
        self.copy_of(&Metadata::new(id, FileKind::Regular, 0o600));
        let (node, wanted) = self.wanted(id, extent.clone()).unwrap_or_default();
        let mut stretches = Vec::new();
        if !wanted.is_empty() {
            scan(&mut |at, page| match wanted.iter().any(|part| part.contains(&at)) {
                true if !is_blank(page) => self.output.store(at, page, &mut stretches),
                _ => Ok(()),
            })
            .blame(|| "cannot save shared memory".into())?;
        }
        self.snapshot.tmpfs.extend(node, extent.end, stretches);
        let places = &mut self.snapshot.places;
        Ok(*self.copies.shared.entry(id).or_insert_with(|| {
            places.push(Place::Unlisted {
                parent: None,
                name: b"/dev/zero (deleted)".into(),
                node,
            });
            places.len() - 1
        }))
    }
}

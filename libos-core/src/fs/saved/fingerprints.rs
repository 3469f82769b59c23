//! Fingerprints: what the files that a checkpoint leaves outside must still hold when it is
//! restored.
//!
//! A guest goes on at its old offsets, so each file that it has open or mapped must have the bytes
//! that it had. They are compared by a hash, so that a copy will do.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::contents::QUIETLY;
use super::{Contents, SavedDentry};
use crate::abi::Result;
use crate::abi::fs::{FileId, Metadata, OpenFlags, Whence};
use crate::abi::memory::page_down;
use crate::abi::time::Timespec;
use crate::checkpoint::{
    CheckpointResult, ErrorContext, Index, Loader, Saver, at, quoted, require,
};
use crate::fs::{Dentry, File, tmpfs};
use crate::pal::CheckpointError;

/// The largest file that is hashed whole. A larger one is sampled.
const MAX_WHOLE: u64 = 256 << 20;
/// How much of whole files one checkpoint hashes, the smallest first. The rest are sampled too.
const BUDGET: u64 = 1 << 30;
/// A sample has this much on each side of the file's ends and of each offset,
const MARGIN: u64 = 1 << 20;
/// and this many blocks of this length, evenly spread.
const BLOCKS: u64 = 1024;
const BLOCK: u64 = 4096;

/// How the guest uses one file.
#[derive(Default)]
struct Usage {
    /// What is hashed however large the file is: all that is mapped, and the offsets' margins.
    ranges: Vec<Range<u64>>,
    /// Whether it may write anywhere but at the end, and so over what others have appended.
    overwrites: bool,
    /// A write through a mapping need not change a file's times.
    is_mapped_shared: bool,
}

impl Usage {
    fn add_offset(&mut self, offset: u64) {
        self.ranges.push(offset.saturating_sub(MARGIN)..offset.saturating_add(MARGIN));
    }

    /// The parts of a file of `size` bytes that stand for it: in order, and each from a page's
    /// start.
    fn sample(mut self, size: u64) -> Vec<Range<u64>> {
        self.add_offset(0);
        self.add_offset(size);
        let starts = (0..BLOCKS).map(|block| page_down(size / BLOCKS * block));
        self.ranges.extend(starts.map(|start| start..start + BLOCK));
        self.ranges.sort_unstable_by_key(|range| range.start);
        let mut joined: Vec<Range<u64>> = Vec::new();
        for range in self.ranges.iter().filter(|range| range.start < size) {
            let (start, end) = (page_down(range.start), range.end.min(size));
            match joined.last_mut() {
                Some(last) if start <= last.end => last.end = last.end.max(end),
                _ => joined.push(start..end),
            }
        }
        joined
    }
}

/// The files that have been met, by their dentry indexes.
#[derive(Default)]
pub struct Usages(BTreeMap<Index, (Arc<Dentry>, Usage)>);

#[derive(Serialize, Deserialize)]
struct Fingerprint {
    size: u64,
    may_grow: bool,
    /// A file that still has this need not be read.
    stamp: Option<Stamp>,
    /// What is hashed. There is nothing if the file could not be read.
    ranges: Vec<Range<u64>>,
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

impl Stamp {
    fn of(file: &Contents<'_>) -> Option<Self> {
        let Metadata { id: FileId { device, inode }, size, modified, changed, .. } = file.metadata;
        file.is_hosts().then_some(Self { device, inode, size, modified, changed })
    }

    /// Whether `later` is the same file, which has been written to and has not grown.
    fn is_rewritten(&self, later: &Self) -> bool {
        (self.device, self.inode, self.size) == (later.device, later.inode, later.size)
            && self.modified != later.modified
    }
}

fn digest(file: Option<&Contents<'_>>, size: u64, ranges: &[Range<u64>]) -> Result<[u8; 32]> {
    let mut hasher = Sha256::new_with_prefix(size.to_le_bytes());
    for (file, range) in file.iter().flat_map(|file| ranges.iter().map(move |it| (file, it))) {
        file.pages(range.clone(), |at, page| {
            hasher.update(at.to_le_bytes());
            hasher.update(page);
            Ok(())
        })?;
    }
    Ok(hasher.finalize().into())
}

impl Fingerprint {
    fn take(
        file: Option<&Contents<'_>>,
        size: u64,
        mut usage: Usage,
        budget: &mut u64,
    ) -> Result<Self> {
        if size <= MAX_WHOLE.min(*budget) {
            *budget -= size;
            usage.ranges.push(0..size);
        }
        let may_grow = !usage.overwrites;
        let stamp = file.filter(|_| !usage.is_mapped_shared).and_then(Stamp::of);
        let ranges = if file.is_some() { usage.sample(size) } else { Vec::new() };
        Ok(Self { size, may_grow, stamp, digest: digest(file, size, &ranges)?, ranges })
    }

    /// What is wrong with a file of `size` bytes, to follow its name.
    fn fault(&self, file: Option<&Contents<'_>>, size: u64) -> Result<Option<&'static str>> {
        let bounds = self.ranges.iter().flat_map(|range| [range.start, range.end]);
        require(bounds.chain([self.size]).is_sorted())?;
        let stamps = self.stamp.as_ref().zip(file.and_then(Stamp::of));
        let is_sampled = self.ranges.iter().map(|it| it.end - it.start).sum::<u64>() < self.size;
        Ok(Some(match stamps {
            Some((old, new)) if *old == new => return Ok(None),
            _ if size < self.size => "is shorter than it was at the checkpoint",
            _ if digest(file, self.size, &self.ranges)? != self.digest => {
                "has changed since the checkpoint"
            }
            _ if size > self.size && !self.may_grow => {
                "has grown since the checkpoint, and the guest would write over what was added"
            }
            Some((old, new)) if is_sampled && old.is_rewritten(&new) => {
                "has been written to since the checkpoint, and is too large to compare in full"
            }
            _ => return Ok(None),
        }))
    }
}

/// The caller's standard input, if it is a regular file from which the guest has read.
#[derive(Serialize, Deserialize)]
struct Input {
    offset: u64,
    fingerprint: Fingerprint,
}

impl Input {
    fn save(saver: &Saver<'_>, budget: &mut u64) -> Result<Option<Self>> {
        let input = saver.task.kernel.streams.lock().advanced_input();
        let Some((stream, offset)) = input else { return Ok(None) };
        let Some(file) = Contents::of_open(saver.task, &stream) else { return Ok(None) };
        let mut usage = Usage::default();
        usage.add_offset(offset);
        let fingerprint = Fingerprint::take(Some(&file), file.metadata.size, usage, budget)?;
        Ok(Some(Self { offset, fingerprint }))
    }

    /// The restorer's input goes on at the old offset if it is that file. Only a file that had been
    /// read to its end can give way to other input.
    fn restore(&self, loader: &Loader<'_>) -> CheckpointResult {
        let &Self { offset, ref fingerprint } = self;
        if let Some(stream) = &loader.fs.streams[0]
            && let Some(file) = Contents::of_open(loader.task, stream)
            && fingerprint.fault(Some(&file), file.metadata.size)?.is_none()
        {
            return Ok(stream.seek(offset as i64, Whence::Start).map(drop)?);
        }
        if offset >= fingerprint.size {
            return Ok(());
        }
        Err(CheckpointError::of(format!(
            "standard input must be the file of which the guest had read {offset} of {} bytes",
            fingerprint.size
        )))
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fingerprints {
    /// With their dentry indexes.
    files: Vec<(Index, Fingerprint)>,
    input: Option<Input>,
}

impl Fingerprints {
    /// Called once every file and mapping has been met.
    pub fn save(saver: &mut Saver<'_>) -> CheckpointResult<Self> {
        let size_of = |dentry: &Dentry| dentry.inode.metadata().map(|it| it.size);
        let mut usages = Vec::from_iter(core::mem::take(&mut saver.usages.0));
        usages.sort_by_cached_key(|(_, (dentry, _))| size_of(dentry).ok());
        let (mut files, mut budget) = (Vec::new(), BUDGET);
        for (dentry_index, (dentry, usage)) in usages {
            let file = Contents::of(saver.task, &dentry.inode);
            let size = file.as_ref().map_or_else(|| size_of(&dentry), |it| Ok(it.metadata.size));
            let taken =
                size.and_then(|it| Fingerprint::take(file.as_ref(), it, usage, &mut budget));
            files.push((
                dentry_index,
                taken.with_context(|| format!("cannot read {}", name(&dentry)))?,
            ));
        }
        let input =
            Input::save(saver, &mut budget).with_context(|| "cannot read standard input".into())?;
        Ok(Self { files, input })
    }

    pub(super) fn check(&self, loader: &Loader<'_>) -> CheckpointResult {
        for (dentry_index, fingerprint) in &self.files {
            let is_unread = fingerprint.ranges.is_empty();
            let opened =
                loader.open(*dentry_index, if is_unread { OpenFlags::PATH } else { QUIETLY })?;
            let (dentry, file) = (&opened.dentry, Contents::of_open(loader.task, &opened));
            let fault = match opened.is_regular() {
                true => opened.metadata().and_then(|it| fingerprint.fault(file.as_ref(), it.size)),
                false => Ok(Some("is no longer a regular file")),
            };
            if let Some(fault) = fault.with_context(|| format!("cannot read {}", name(dentry)))? {
                return Err(CheckpointError::of(format!("the file {} {fault}", name(dentry))));
            }
        }
        self.input.iter().try_for_each(|input| input.restore(loader))
    }
}

fn name(dentry: &Arc<Dentry>) -> String {
    quoted(&dentry.path_to(b""))
}

impl Saver<'_> {
    /// `None` for a file that the image holds. A migrating process goes on at once, and needs none.
    fn usage(&mut self, dentry_index: Index, dentry: &Arc<Dentry>) -> Option<&mut Usage> {
        let is_found =
            matches!(at(&self.snapshot.dentries, dentry_index), Ok(SavedDentry::Path(_)));
        if !is_found || self.migrated.is_some() || tmpfs::saved::holds(&dentry.inode) {
            return None;
        }
        Some(&mut self.usages.0.entry(dentry_index).or_insert((dentry.clone(), Usage::default())).1)
    }

    pub(super) fn note_open(&mut self, dentry_index: Index, file: &File, offset: u64) {
        let flags = file.flags();
        if file.is_regular()
            && (flags.readable() || flags.writable())
            && let Some(usage) = self.usage(dentry_index, &file.dentry)
        {
            usage.add_offset(offset);
            usage.overwrites |= flags.writable() && !flags.contains(OpenFlags::APPEND);
        }
    }

    /// `writes` is whether a shared mapping may be written to, and `None` for a private one.
    pub(super) fn note_mapped(
        &mut self,
        dentry_index: Index,
        dentry: &Arc<Dentry>,
        extent: Range<u64>,
        writes: Option<bool>,
    ) {
        if let Some(usage) = self.usage(dentry_index, dentry) {
            usage.ranges.push(extent);
            usage.overwrites |= writes == Some(true);
            usage.is_mapped_shared |= writes.is_some();
        }
    }
}

/// All that an image of version 1 has: the hash of the whole of each mapped file.
#[derive(Serialize, Deserialize)]
pub struct FingerprintV1 {
    dentry_index: Index,
    stamp: Option<Stamp>,
    digest: [u8; 32],
}

impl FingerprintV1 {
    pub(super) fn check(&self, loader: &Loader<'_>) -> CheckpointResult {
        let opened = loader.open(self.dentry_index, QUIETLY)?;
        let is_same = |file: Contents<'_>| {
            let (size, whole) = (file.metadata.size, 0..u64::MAX);
            self.stamp.is_some() && self.stamp == Stamp::of(&file)
                || digest(Some(&file), size, &[whole]) == Ok(self.digest)
        };
        if Contents::of_open(loader.task, &opened).is_some_and(is_same) {
            return Ok(());
        }
        Err(CheckpointError::of(format!("the mapped file {} has changed", name(&opened.dentry))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_is_small_and_holds_both_ends_and_the_offset() {
        let (size, offset, mut usage) = ((1 << 40) + 5, 123_456_789_012, Usage::default());
        usage.add_offset(offset);
        usage.add_offset(u64::MAX);
        let sample = usage.sample(size);
        assert!(sample.iter().flat_map(|it| [it.start, it.end]).chain([size]).is_sorted());
        assert!(sample.iter().map(|it| it.end - it.start).sum::<u64>() < 9 << 20);
        for byte in [0, offset - 1, offset, size - 1] {
            assert!(sample.iter().any(|range| range.contains(&byte)), "{byte}");
        }
    }
}

//! A cache of rewritten text, which a sandbox's processes share so that a short one need not trap
//! at all.
//!
//! The sites that trap in each file are remembered. Once they have cost as much as a copy of the
//! file's text would, the next mapping of that text makes the copy, rewrites them all in it, and
//! keeps it for later mappings. A copy never changes: more sites make a new one.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec;
use core::ops::Range;

use super::rewrite::{STUB_AREA, Slots};
use crate::abi::fs::FileId;
use crate::abi::memory::page_up;
use crate::abi::time::Timespec;
use crate::fs::File;
use crate::pal::{Handle, Input, Position, host_io};
use crate::process::Task;
use crate::sync::Mutex;

/// The most files that are remembered.
const MAX_FILES: usize = 256;
/// The longest text that is copied.
const MAX_TEXT: u64 = 8 << 20;
/// Copying this many bytes takes about as long as a trap.
const BYTES_PER_TRAP: u64 = 8 << 10;

#[derive(Default)]
pub struct TextCache(Mutex<BTreeMap<FileId, Text>>);

#[derive(Default)]
struct Text {
    /// The size and change time of the file that the rest is about.
    version: Option<(u64, Timespec)>,
    /// As offsets in the file.
    sites: BTreeSet<u64>,
    /// The traps at sites that the copy does not cover.
    traps: u64,
    copy: Option<Arc<Rewritten>>,
}

/// A stub area, followed by part of a file with the jumps to it.
pub struct Rewritten {
    pub memory: Handle,
    /// How far below the text the stubs must be mapped.
    pub distance: u64,
    pub slots: Arc<Slots>,
    extent: Range<u64>,
    /// The sites that were known when it was made, whether or not they could be rewritten.
    sites: BTreeSet<u64>,
}

impl TextCache {
    pub fn clear(&self) {
        let text_cache = core::mem::take(&mut *self.0.lock());
        drop(text_cache);
    }

    pub(super) fn trapped(&self, file: FileId, site: u64) {
        let mut text_cache = self.0.lock();
        if text_cache.len() == MAX_FILES && !text_cache.contains_key(&file) {
            let least_used =
                text_cache.iter().min_by_key(|(_, text)| (text.copy.is_some(), text.traps));
            let Some((&id, _)) = least_used else { return };
            text_cache.remove(&id);
        }
        let text = text_cache.entry(file).or_default();
        if text.copy.as_ref().is_none_or(|copy| !copy.sites.contains(&site)) {
            text.sites.insert(site);
            text.traps += 1;
        }
    }

    /// The copy of `extent` in `file`, if there is one or it is time to make one.
    pub(super) fn rewritten(
        &self,
        task: &Task,
        file: &File,
        extent: Range<u64>,
        distance: impl FnOnce() -> Option<u64>,
    ) -> Option<Arc<Rewritten>> {
        let id = file.dentry.inode.id();
        self.0.lock().get(&id)?;
        let metadata = file.metadata().ok()?;
        let version = Some((metadata.size, metadata.changed));
        let length = extent.end - extent.start;

        let mut text_cache = self.0.lock();
        let text = text_cache.get_mut(&id)?;
        if text.version != version {
            // The sites so far may be those of another file that had this one's number.
            *text = Text { version, ..Text::default() };
        }
        let due = text.traps >= 16 + length / BYTES_PER_TRAP;
        if !due || length > MAX_TEXT || extent.end > page_up(metadata.size)? {
            return text.copy.clone().filter(|copy| copy.extent == extent);
        }
        text.traps = 0;
        let sites = text.sites.clone();
        drop(text_cache);

        let copy = Arc::new(Rewritten::make(task, file, extent, distance()?, sites)?);
        let mut text_cache = self.0.lock();
        text_cache.get_mut(&id).filter(|text| text.version == version)?.copy = Some(copy.clone());
        Some(copy)
    }
}

impl Rewritten {
    fn make(
        task: &Task,
        file: &File,
        extent: Range<u64>,
        distance: u64,
        sites: BTreeSet<u64>,
    ) -> Option<Self> {
        let mut image = vec![0; (STUB_AREA + extent.end - extent.start) as usize];
        let (stubs, text) = image.split_at_mut(STUB_AREA as usize);
        let read = file.read_at(task, text, extent.start).ok()?;
        (page_up(read as u64)? == text.len() as u64).then_some(())?;

        let mut slots = Slots::default();
        for site in sites.range(extent.clone()) {
            let at = (site - extent.start) as usize;
            let area = -(distance as i64) - at as i64;
            if let Some(rewrite) = slots.plan(text, at, area) {
                let stub = (rewrite.distance - area) as usize;
                let jump = at.wrapping_add_signed(rewrite.offset.into());
                stubs[stub..][..rewrite.stub.len()].copy_from_slice(&rewrite.stub);
                text[jump..][..rewrite.jump.len()].copy_from_slice(&rewrite.jump);
            }
        }
        let memory = host_io().create_memory().ok()?;
        let written = host_io().write(&memory, Input::Kernel(&image), Position::At(0)).ok()?;
        (written == image.len()).then_some(Self {
            memory,
            distance,
            slots: slots.into(),
            extent,
            sites,
        })
    }
}

//! The bytes of a pinned file, checked against a Merkle tree as by Linux's fs-verity. A guest sees
//! only copies that have been checked.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::ops::Range;

use super::Volume;
use crate::abi::fs::Whence;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::page_cache::{CHUNK, PageCache};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Inode, Io, Mappable, Pager, Seeking, seek_without_holes};
use crate::guest::Sink;
use crate::pal::Handle;
use crate::process::Task;
use crate::protected::index::{Entry, Verifier};
use crate::protected::{BLOCK_SIZE, ReadAt};
use crate::sync::Mutex;

/// How many files keep their checked pages although nothing maps them, and how large each may be.
const MAX_KEPT: usize = 32;
const MAX_KEPT_SIZE: u64 = 8 << 20;

/// What all who use one file share.
pub struct Contents {
    volume: Weak<Volume>,
    entry: Entry,
    handle: Arc<Handle>,
    /// Where the file starts in `handle`.
    start: u64,
    page_cache: Mutex<Option<PageCache>>,
}

impl Contents {
    pub(super) fn new(
        volume: &Arc<Volume>,
        entry: Entry,
        handle: Arc<Handle>,
        start: u64,
    ) -> Arc<Self> {
        let volume = Arc::downgrade(volume);
        Arc::new(Self { volume, entry, handle, start, page_cache: Mutex::default() })
    }

    fn memory(self: &Arc<Self>) -> Result<Arc<Handle>> {
        let mut page_cache = self.page_cache.lock();
        if let Some(page_cache) = &*page_cache {
            return Ok(page_cache.memory.clone());
        }
        if let Some(volume) = self.volume.upgrade().filter(|_| self.entry.size() <= MAX_KEPT_SIZE) {
            let mut kept = volume.kept.lock();
            kept.truncate(MAX_KEPT - 1);
            kept.push_front(self.clone());
        }
        Ok(page_cache.insert(PageCache::new(self.entry.size())?).memory.clone())
    }
}

impl Pager for Contents {
    fn fill(&self, range: Range<u64>) -> Result {
        let mut window = Window::new(&self.entry);
        self.page_cache.lock().as_mut().ok_or(Errno::IO)?.fill(range, |memory, mut gap| {
            while gap.start < gap.end.min(self.entry.size()) {
                let bytes = window.show(self, gap.clone())?;
                memory.write_all_at(bytes, gap.start)?;
                gap.start += bytes.len() as u64;
            }
            Ok(())
        })
    }
}

/// The blocks that were checked last.
struct Window {
    verifier: Verifier,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    fn new(entry: &Entry) -> Self {
        Self { verifier: Verifier::new(entry), start: 0, bytes: Vec::new() }
    }

    /// Some bytes from the start of `wanted`, which is inside the file.
    fn show(&mut self, file: &Contents, wanted: Range<u64>) -> Result<&[u8]> {
        const BLOCK: u64 = BLOCK_SIZE as u64;
        if !(self.start..self.start + self.bytes.len() as u64).contains(&wanted.start) {
            self.start = wanted.start / BLOCK * BLOCK;
            let end = wanted.end.min(self.start + CHUNK as u64).next_multiple_of(BLOCK);
            self.bytes.resize((end.min(file.entry.size()) - self.start) as usize, 0);
            self.load(file).inspect_err(|_| self.bytes.clear())?;
        }
        Ok(&self.bytes[(wanted.start - self.start) as usize..])
    }

    fn load(&mut self, file: &Contents) -> Result {
        let volume = file.volume.upgrade().ok_or(Errno::IO)?;
        file.handle.read_exact_at(&mut self.bytes, file.start + self.start)?;
        self.verifier.check(&*volume.index, self.start, &self.bytes)
    }
}

pub struct OpenFile {
    contents: Arc<Contents>,
    window: Mutex<Window>,
}

impl OpenFile {
    pub(super) fn new(contents: Arc<Contents>) -> Self {
        Self { window: Mutex::new(Window::new(&contents.entry)), contents }
    }

    /// The code that the file's bundle has for it, which is whatever its packer chose.
    pub fn compiled_code(&self) -> Result<Arc<dyn Inode>> {
        self.contents.volume.upgrade().ok_or(Errno::IO)?.compiled_code(&self.contents.entry)
    }
}

impl FileOps for OpenFile {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Positioned
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let start = io.offset.unwrap_or(0);
        let end = self.contents.entry.size().min(start + into.remaining() as u64);
        let (mut window, mut at) = (self.window.lock(), start);
        while at < end {
            // A short count would pass for the end of the file.
            match into.write(window.show(&self.contents, at..end)?) {
                Ok(count) => at += count as u64,
                Err(error) if at == start => return Err(error),
                Err(_) => break,
            }
        }
        Ok((at - start) as usize)
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        seek_without_holes(self.contents.entry.size(), offset, whence)
    }

    fn mappable(&self, _: &Task, _shared_write: bool) -> Result<Mappable> {
        let (handle, pager) = (Some(self.contents.memory()?), Some(self.contents.clone() as _));
        Ok(Mappable { handle, pager, ..Mappable::default() })
    }

    fn sync(&self, _data_only: bool) -> Result {
        Ok(())
    }
}

//! Block and inode accounting for all the tmpfs mounts of a sandbox, like Linux's `shmem_sb_info`
//! for one.

use alloc::sync::Weak;
use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general as linux;

use super::regular::Regular;
use crate::abi::fs::StatFs;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::sync::Mutex;

/// How many files give up their handles at a time.
const SHRINK_BATCH: usize = 128;

pub struct Store {
    /// In bytes. There is also room for as many files as this has pages.
    capacity: u64,
    bytes: AtomicU64,
    files: AtomicU64,
    devices: AtomicU64,
    inodes: AtomicU64,
    /// The files that have a host object, oldest first.
    on_host: Mutex<Vec<Weak<Mutex<Regular>>>>,
}

impl Store {
    /// The device of files that are in no directory. Its minor number is far above those that the
    /// host gives to its own file systems, and each mount's follows it.
    pub(super) const NAMELESS_DEVICE: u64 = 0xf000_0000;

    /// A store that may fill half of `memory`, as Linux's does by default.
    pub fn new(memory: u64) -> Self {
        Self {
            capacity: memory / 2,
            bytes: 0.into(),
            files: 0.into(),
            devices: 0.into(),
            inodes: 0.into(),
            on_host: Mutex::default(),
        }
    }

    /// The bytes in use. Pages that were written only through a mapping count from the next `stat`.
    pub fn used(&self) -> u64 {
        self.bytes.load(Relaxed)
    }

    /// A device number for a mount.
    pub fn new_device(&self) -> u64 {
        let minor = self.devices.fetch_add(1, Relaxed) + 1;
        Self::NAMELESS_DEVICE | minor & 0xff | (minor & !0xff) << 12
    }

    /// Has some files close their host objects.
    pub fn shrink(&self) {
        let (mut files, mut wanted) = (mem::take(&mut *self.on_host.lock()), SHRINK_BATCH);
        files.retain(|file| {
            let Some(file) = file.upgrade() else { return false };
            let is_stashed = wanted > 0 && file.lock().contents.stash().is_ok();
            wanted -= usize::from(is_stashed);
            !is_stashed
        });
        self.on_host.lock().splice(..0, files);
    }

    pub(super) fn note_on_host(&self, file: Weak<Mutex<Regular>>) {
        let mut files = self.on_host.lock();
        // Sweeping only when the list would grow keeps the cost flat.
        if files.len() == files.capacity() {
            files.retain(|file| file.strong_count() > 0);
        }
        files.push(file);
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.saturating_sub(self.used())
    }

    fn free_files(&self) -> u64 {
        (self.capacity / PAGE_SIZE).saturating_sub(self.files.load(Relaxed))
    }

    pub(super) fn room_for_bytes(&self, bytes: u64) -> Result {
        if bytes <= self.free_bytes() { Ok(()) } else { Err(Errno::NOSPC) }
    }

    pub(super) fn room_for_file(&self) -> Result {
        if self.free_files() > 0 { Ok(()) } else { Err(Errno::NOSPC) }
    }

    /// Records that a file which held `old` bytes now holds `new`.
    pub(super) fn recount(&self, old: u64, new: u64) {
        if old != new {
            self.bytes.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    /// Counts a new file, and returns its inode number.
    pub(super) fn file_made(&self) -> u64 {
        self.files.fetch_add(1, Relaxed);
        self.inodes.fetch_add(1, Relaxed) + 1
    }

    pub(super) fn last_inode(&self) -> u64 {
        self.inodes.load(Relaxed)
    }

    /// Makes later inode numbers come after this one.
    pub fn skip_inodes(&self, last: u64) {
        self.inodes.store(last.min(i64::MAX as u64), Relaxed);
    }

    pub(super) fn file_gone(&self) {
        self.files.fetch_sub(1, Relaxed);
    }

    pub(super) fn describe(&self, device: u64) -> StatFs {
        let (pages, free) = (self.capacity / PAGE_SIZE, self.free_bytes() / PAGE_SIZE);
        StatFs {
            blocks: pages,
            free_blocks: free,
            available_blocks: free,
            files: pages,
            free_files: self.free_files(),
            id: device,
            ..StatFs::empty(linux::TMPFS_MAGIC)
        }
    }
}

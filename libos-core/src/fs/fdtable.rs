//! A process's file descriptor table, like Linux's `files_struct` and `fs/file.c`. It is the
//! kernel's own: the host's table is one for the whole sandbox.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::mem::ManuallyDrop;
use core::ops::RangeInclusive;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::fd_bitmap::FdBitmap;
use super::locks::Holder;
use super::{AnonInode, File, FileOps};
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::{Resource, Task};
use crate::sync::{CachePadded, Mutex};

/// Linux's `files_struct`. Threads share it, by `CLONE_FILES`.
#[derive(Default)]
pub struct FdTable {
    slots: Mutex<Slots>,
    generation: CachePadded<AtomicU64>,
    /// Owns POSIX locks, which a copy of the table does not inherit.
    pub locks: Holder,
}

#[derive(Default)]
struct Slots {
    list: Vec<Option<Descriptor>>,
    /// Those in `list`, and those in `reserved`.
    bitmap: FdBitmap,
    reserved: Vec<usize>,
}

/// A number that is kept for a file which is still to be opened, as by Linux's
/// `get_unused_fd_flags`.
///
/// A call takes one before it changes anything, so that `EMFILE` leaves no trace.
pub struct ReservedFd<'t> {
    task: &'t Task,
    index: usize,
}

impl ReservedFd<'_> {
    pub fn install(self, file: Arc<File>, close_on_exec: bool) -> Fd {
        let Self { task, index } = *ManuallyDrop::new(self);
        let resources = task.resources.borrow();
        let mut slots = resources.files.slots.lock();
        slots.reserved.retain(|&other| other != index);
        slots.put(index, Descriptor::new(file, close_on_exec));
        Fd(index as i32)
    }
}

impl Drop for ReservedFd<'_> {
    fn drop(&mut self) {
        let resources = self.task.resources.borrow();
        let mut slots = resources.files.slots.lock();
        slots.reserved.retain(|&other| other != self.index);
        slots.bitmap.set(self.index, false);
    }
}

/// One entry of a table.
pub struct Descriptor {
    pub file: Arc<File>,
    pub close_on_exec: bool,
}

impl Descriptor {
    pub fn new(file: Arc<File>, close_on_exec: bool) -> Self {
        file.descriptors.fetch_add(1, Relaxed);
        Self { file, close_on_exec }
    }
}

impl Clone for Descriptor {
    fn clone(&self) -> Self {
        Self::new(self.file.clone(), self.close_on_exec)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        self.file.descriptors.fetch_sub(1, Relaxed);
    }
}

impl Slots {
    fn get(&mut self, fd: Fd) -> Result<&mut Descriptor> {
        self.list.get_mut(fd.0 as usize).and_then(Option::as_mut).ok_or(Errno::BADF)
    }

    /// The lowest free number from `lowest` on, which must be below `limit`.
    fn free(&self, lowest: usize, limit: usize) -> Result<usize> {
        let index = self.bitmap.free_from(lowest);
        if index < limit { Ok(index) } else { Err(Errno::MFILE) }
    }

    fn put(&mut self, index: usize, descriptor: Descriptor) -> Option<Descriptor> {
        if index >= self.list.len() {
            self.list.resize(index + 1, None);
        }
        self.bitmap.set(index, true);
        self.list[index].replace(descriptor)
    }

    fn take_if(
        &mut self,
        index: usize,
        chosen: impl FnOnce(&Descriptor) -> bool,
    ) -> Option<Descriptor> {
        let descriptor = self.list.get_mut(index)?.take_if(|descriptor| chosen(descriptor))?;
        self.bitmap.set(index, false);
        Some(descriptor)
    }
}

impl FdTable {
    /// The table that a forked child starts with.
    pub fn copy(&self) -> Self {
        let Slots { list, bitmap, reserved } = &*self.slots.lock();
        let mut bitmap = bitmap.clone();
        reserved.iter().for_each(|&index| bitmap.set(index, false));
        let slots = Slots { list: list.clone(), bitmap, reserved: Vec::new() };
        Self { slots: Mutex::new(slots), generation: Default::default(), locks: Holder::default() }
    }

    /// A number above every descriptor that has been open: `FDSize` in `/proc`.
    pub fn capacity(&self) -> usize {
        self.slots.lock().list.len().next_power_of_two().max(64)
    }

    /// Differs once a descriptor has been closed or replaced.
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// For the holder of the lock, before a descriptor leaves the table.
    fn advance_generation(&self, _: &Slots) {
        self.generation.store(self.generation.load(Relaxed) + 1, Release);
    }

    /// The file at `fd`, even if it was opened with `O_PATH`.
    pub fn get_any(&self, fd: Fd) -> Result<Arc<File>> {
        Ok(self.slots.lock().get(fd)?.file.clone())
    }

    pub fn close_on_exec(&self, fd: Fd) -> Result<bool> {
        Ok(self.slots.lock().get(fd)?.close_on_exec)
    }

    /// Returns whether any descriptor in `range` is open.
    pub fn set_close_on_exec(&self, range: RangeInclusive<u32>, close: bool) -> bool {
        let mut slots = self.slots.lock();
        let within = slots.list.iter_mut().take(*range.end() as usize + 1);
        let open = within.skip(*range.start() as usize).flatten();
        open.map(|descriptor| descriptor.close_on_exec = close).count() > 0
    }

    /// Puts `file` at the lowest free number from `lowest` on, which must be below `limit`.
    pub fn insert(
        &self,
        file: Arc<File>,
        close_on_exec: bool,
        lowest: usize,
        limit: usize,
    ) -> Result<Fd> {
        let mut slots = self.slots.lock();
        let index = slots.free(lowest, limit)?;
        slots.put(index, Descriptor::new(file, close_on_exec));
        Ok(Fd(index as i32))
    }

    /// Puts `file` at `fd`, which the caller has checked against the limit, closing what was there.
    /// As on Linux, a number that another thread has reserved is `EBUSY`.
    pub fn replace(&self, fd: Fd, file: Arc<File>, close_on_exec: bool) -> Result {
        let mut slots = self.slots.lock();
        if slots.reserved.contains(&(fd.0 as usize)) {
            return Err(Errno::BUSY);
        }
        self.advance_generation(&slots);
        let old = slots.put(fd.0 as usize, Descriptor::new(file, close_on_exec));
        drop(slots);
        self.closed(old);
        Ok(())
    }

    pub fn close(&self, fd: Fd) -> Result {
        let mut slots = self.slots.lock();
        self.advance_generation(&slots);
        let old = slots.take_if(fd.0 as usize, |_| true).ok_or(Errno::BADF)?;
        drop(slots);
        self.closed([old]);
        Ok(())
    }

    /// Closes each descriptor that `chosen` picks.
    pub fn close_where(&self, chosen: impl Fn(Fd, &Descriptor) -> bool) {
        let mut slots = self.slots.lock();
        self.advance_generation(&slots);
        let old: Vec<_> = (0..slots.list.len())
            .filter_map(|index| slots.take_if(index, |entry| chosen(Fd(index as i32), entry)))
            .collect();
        drop(slots);
        self.closed(old);
    }

    /// Closes everything for a process that the host killed, and whose references are thus lost.
    pub fn abandon(&self) {
        let files = self.list();
        self.close_where(|_, _| true);
        for (_, file) in files {
            if file.descriptors.load(Relaxed) == 0 {
                file.release();
            }
        }
    }

    pub fn list(&self) -> Vec<(Fd, Arc<File>)> {
        let slots = self.slots.lock();
        let entries = slots.list.iter().enumerate();
        entries
            .filter_map(|(index, slot)| Some((Fd(index as i32), slot.as_ref()?.file.clone())))
            .collect()
    }

    /// Every descriptor that leaves the table passes through here, with the lock released.
    fn closed(&self, descriptors: impl IntoIterator<Item = Descriptor>) {
        for descriptor in descriptors {
            self.locks.release(&descriptor.file);
            descriptor.file.remove_dnotify(self);
        }
    }
}

impl Drop for FdTable {
    fn drop(&mut self) {
        let list = core::mem::take(&mut self.slots.get_mut().list);
        self.closed(list.into_iter().flatten());
    }
}

impl Task {
    /// The file at `fd`, even if it was opened with `O_PATH`.
    #[inline]
    pub fn any_file(&self, fd: Fd) -> Result<Arc<File>> {
        let files = &self.resources.borrow().files;
        if self.shares_files() { self.fd_cache.get(files, fd) } else { files.get_any(fd) }
    }

    /// The file at `fd`, for anything that `O_PATH` does not allow.
    #[inline]
    pub fn file(&self, fd: Fd) -> Result<Arc<File>> {
        let file = self.any_file(fd)?;
        if file.flags().contains(OpenFlags::PATH) { Err(Errno::BADF) } else { Ok(file) }
    }

    /// Gives `file` the lowest free descriptor.
    pub fn install(&self, file: Arc<File>, close_on_exec: bool) -> Result<Fd> {
        let limit = self.process.limit(Resource::OpenFiles) as usize;
        self.resources.borrow().files.insert(file, close_on_exec, 0, limit)
    }

    /// Keeps the lowest free descriptor.
    pub fn reserve_fd(&self) -> Result<ReservedFd<'_>> {
        let limit = self.process.limit(Resource::OpenFiles) as usize;
        let resources = self.resources.borrow();
        let mut slots = resources.files.slots.lock();
        let index = slots.free(0, limit)?;
        slots.bitmap.set(index, true);
        slots.reserved.push(index);
        Ok(ReservedFd { task: self, index })
    }

    /// Opens `ops` for reading and writing, as a file that `/proc` shows as `anon_inode:NAME`.
    pub fn install_anonymous(&self, name: &str, ops: impl FileOps, flags: OpenFlags) -> Result<Fd> {
        let file = File::new(AnonInode::dentry(self, name), Box::new(ops), flags | OpenFlags::RDWR);
        self.install(file, flags.contains(OpenFlags::CLOEXEC))
    }

    /// Gives both files descriptors and tells the guest their numbers, or does nothing.
    pub fn install_pair(
        &self,
        [first, second]: [Arc<File>; 2],
        close_on_exec: bool,
        bitmap: Ptr<[Fd; 2]>,
    ) -> Result {
        // Only another thread's stray `close` can make this fail, and that leaves nothing to undo.
        let undo = |fd| self.files().close(fd).unwrap_or(());
        let first = self.install(first, close_on_exec)?;
        let second = self.install(second, close_on_exec).inspect_err(|_| undo(first))?;
        bitmap.write(&[first, second]).inspect_err(|_| [first, second].into_iter().for_each(undo))
    }
}

//! Address spaces, which the root enclave keeps for the kernel: the `Memory` trait. A [`Space`] is
//! the counterpart of Linux's `mm_struct`.
//!
//! An enclave's pages cannot be mapped, protected or shared once it is built. So the map here is
//! all that tells a good pointer from a bad one, and no guest's own access ever faults in guest
//! memory.
//!
//! Lock order: a [`Turn`], `Space::map` (a parent's before its new child's), `Inode::merging`,
//! `rmap::RMAP`.

mod enclave_memory;
mod files;
mod limits;
mod map;
mod rmap;
mod shared;
mod turns;
mod vma;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use core::time::Duration;

use clathra_protocol::enclave::Resize;
use libos_base::abi::memory::{PAGE_SIZE, Protection};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Advice, Backing, Memory, Span};
use libos_core::sync::{Mutex, MutexGuard};
use linux_raw_sys::general::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE};

use self::enclave_memory::EnclaveMemory;
pub use self::files::{before_read, change_file, write_back_all};
use self::map::{Map, Merge};
use self::rmap::{Entry, Window};
use self::turns::{Turn, wait_for};
use self::vma::{Sharing, VmaFile};
use super::boot::enclave;
use super::handles::{self, Kind, Object};
use super::memory_file::MemoryFile;
use super::processor::GuestContext;
use super::rpc::{Lease, MOST_ASKED, RpcClient};
use super::{Sgx, clock};

pub struct Space {
    memory: Arc<EnclaveMemory>,
    map: Arc<Mutex<Map>>,
    /// Whether it has ever had a shared mapping.
    shares: AtomicBool,
    /// How many of its threads are running without the turn.
    turnless: AtomicU32,
    pub accounting: Arc<Accounting>,
}

/// What an address space has used.
#[derive(Default)]
pub struct Accounting {
    /// In nanoseconds.
    pub time: AtomicU64,
    pub bytes: AtomicU64,
    pub peak_bytes: AtomicU64,
}

impl Accounting {
    fn grow(&self, bytes: u64) {
        self.peak_bytes.fetch_max(self.bytes.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

impl Space {
    /// There is only one.
    pub fn in_root() -> Self {
        Self::new(EnclaveMemory::Root)
    }

    pub fn in_child_enclave() -> Result<Self> {
        Ok(Self::new(EnclaveMemory::ChildEnclave(Lease::take()?)))
    }

    fn new(memory: EnclaveMemory) -> Self {
        let (memory, accounting) = (Arc::new(memory), Arc::<Accounting>::default());
        let map = Map::new(memory.clone(), accounting.clone());
        Self { memory, map, shares: false.into(), turnless: 0.into(), accounting }
    }

    pub fn rpc(&self) -> Option<&Arc<RpcClient>> {
        match &*self.memory {
            EnclaveMemory::Root => None,
            EnclaveMemory::ChildEnclave(Lease(rpc)) => Some(rpc),
        }
    }

    /// A child enclave with what this holds at one moment.
    pub fn copy(&self) -> Result<Self> {
        limits::check_size(&self.memory, &self.windows())?;
        let mut copy = Self::in_child_enclave()?;
        let mut map = self.map.lock();
        self.memory.while_frozen(|| {
            map.merge(enclave().layout.guest(), Merge::Out)?;
            map.copy_to(&mut copy.map.lock())
        })?;
        copy.shares = map.vmas.has_shared().into();
        Ok(copy)
    }

    /// How many of the `length` bytes at `address` the guest could read, or write.
    pub fn accessible_length(&self, address: u64, length: u64, writing: bool) -> u64 {
        self.map.lock().vmas.accessible_length(address, length, writing)
    }

    /// Runs guest code, with all that others have stored in its shared mappings. The small ones are
    /// merged afterwards, and `run` is told of some of what that will read.
    pub fn run<T>(&self, run: impl FnOnce(&[Span]) -> T) -> T {
        self.turnless.fetch_add(1, SeqCst);
        if !self.shares.load(SeqCst) {
            let outcome = run(&[]);
            self.turnless.fetch_sub(1, SeqCst);
            return outcome;
        }
        let turn = self.needs_turn().then(|| {
            self.turnless.fetch_sub(1, SeqCst);
            self.take_turn()
        });
        let mut map = self.map.lock();
        map.catch_up();
        let (mut written, mut room) = (map.small_and_writable(), MOST_ASKED);
        drop(map);
        if let Some((turn, Some(start))) = &turn {
            turn.extend_quantum(*start);
        }
        written.retain(|span| room.checked_sub(span.length).map(|left| room = left).is_some());
        let outcome = run(&written);
        self.turnless.fetch_sub(turn.is_none().into(), SeqCst);
        self.map.lock().merge_small(Merge::Both);
        outcome
    }

    fn windows(&self) -> Arc<[Window]> {
        self.map.lock().windows.clone()
    }

    fn needs_turn(&self) -> bool {
        let writes = |it: &Entry| it.is_dirty || it.window.is_writable();
        let is_written = |it: &Window| !rmap::find(&it.inode, &it.offsets(), writes).is_empty();
        self.windows().iter().any(is_written)
    }

    /// Waits for the turn, and has other spaces write back what this one shares with them. If any
    /// had to, it also returns when that began.
    fn take_turn(&self) -> (Turn, Option<u64>) {
        let (turn, windows, mut start) = (Turn::take(self), self.windows(), None);
        let is_others = |it: &Entry| it.is_dirty && !it.is_in(&self.memory);
        for entry in windows.iter().flat_map(|it| rmap::find(&it.inode, &it.offsets(), is_others)) {
            start.get_or_insert_with(|| clock::after(Duration::ZERO));
            entry.clean();
        }
        rmap::mark_dirty(&self.memory, &windows);
        (turn, start)
    }

    /// Lets `change` put `new` windows in the place of whatever is at `pages`, unless they could
    /// not be kept coherent. The kernel makes one such change to a space at a time.
    fn change(
        &self,
        pages: &Range<u64>,
        new: &[Window],
        change: impl FnOnce(&mut Map) -> Result,
    ) -> Result {
        if new.is_empty() {
            return change(&mut self.map.lock());
        }
        let (windows, around) = (self.windows(), [0..pages.start, pages.end..u64::MAX]);
        let kept = windows.iter().flat_map(|it| around.iter().filter_map(|side| it.within(side)));
        limits::check_aliases(new, &kept.collect::<Vec<_>>())?;
        limits::check_size(&self.memory, new)?;
        if new.iter().any(|it| it.is_host_file && it.is_large() && it.is_writable()) {
            files::start_writeback()?;
        }
        new.iter().for_each(|it| rmap::write_back(&it.inode, &it.offsets()));
        self.shares.store(true, SeqCst);
        change(&mut self.map.lock())?;
        if new.iter().any(Window::is_writable) {
            // Its other threads need the turn too from now on. Each is preempted before long.
            wait_for(Duration::MAX, || self.turnless.load(SeqCst) == 0);
        }
        Ok(())
    }

    /// Comes before one of its threads waits, or ends.
    pub fn before_wait(&self) {
        if self.shares.load(Relaxed) {
            Turn::yield_quantum(self);
        }
    }

    /// Lets `access` use `length` bytes at `address`. What the kernel reads or writes in a shared
    /// mapping is the object's at once, so that a futex there misses no wake-up.
    fn access<T>(
        &self,
        address: u64,
        length: usize,
        writing: bool,
        access: impl FnOnce(&EnclaveMemory) -> T,
    ) -> Result<T> {
        let (mut map, mut turn) = (self.map.lock(), None);
        let range = address..address.saturating_add(length as u64);
        let is_shared = map.vmas.has_shared()
            && map.vmas.touching(range.clone()).any(|(_, vma)| vma.sharing().is_some());
        if is_shared {
            let windows = map.windows.clone();
            MutexGuard::unlocked(&mut map, || {
                turn = writing.then(|| Turn::take(self));
                let touched = windows.iter().filter_map(|it| it.within(&range));
                touched.for_each(|it| rmap::write_back(&it.inode, &it.offsets()));
            });
        }
        if map.vmas.accessible_length(address, length as u64, writing) < length as u64 {
            return Err(Errno::FAULT);
        }
        if !is_shared {
            drop(map);
            return Ok(access(&self.memory));
        }
        map.merge(range.clone(), Merge::Both).map_err(|_| Errno::FAULT)?;
        let outcome = access(&self.memory);
        if turn.is_some() {
            map.merge(range, Merge::Both).map_err(|_| Errno::FAULT)?;
        }
        Ok(outcome)
    }
}

fn space() -> &'static Space {
    &GuestContext::current().space
}

/// Checks that `pages` are a guest's.
fn within(pages: Range<u64>) -> Result<Range<u64>> {
    let Range { start, end } = enclave().layout.guest();
    let inside = start <= pages.start && pages.start <= pages.end && pages.end <= end;
    if inside { Ok(pages) } else { Err(Errno::NOMEM) }
}

/// Calls `action` with each shared object that `pages` show, and the offsets that they show of it.
fn each_shared(
    map: &mut Map,
    pages: Range<u64>,
    action: impl Fn(&Object, Range<u64>) -> Result,
) -> Result {
    map.vmas.touching(pages).try_for_each(|(part, vma)| match &vma.file {
        Some(VmaFile { object, shift, sharing: Some(_) }) => {
            action(object, part.start.wrapping_add(*shift)..part.end.wrapping_add(*shift))
        }
        _ => Ok(()),
    })
}

impl Memory for Sgx {
    fn guest_range(&self) -> Range<u64> {
        enclave().layout.guest()
    }

    fn is_paged(&self) -> bool {
        false
    }

    fn map(
        &self,
        range: Range<u64>,
        protection: Protection,
        shared: bool,
        backing: Backing<'_>,
    ) -> Result {
        let pages = within(range)?;
        let shown = match backing {
            Backing::File { handle, offset } => Some((handles::get(handle.raw())?, offset)),
            Backing::Zeros { .. } => shared.then(|| {
                (Object::new(Kind::Memory(MemoryFile::of_length(pages.end - pages.start))), 0)
            }),
        };
        let file = shown.map(|(object, offset)| VmaFile {
            object,
            shift: offset.wrapping_sub(pages.start),
            sharing: shared.then_some(Sharing { writable: false, seen: 0 }),
        });
        let window =
            file.as_ref().filter(|_| shared).map(|it| it.window(pages.clone(), protection));
        if let Some(VmaFile { object, shift, sharing: None }) = &file {
            before_read(object, pages.start.wrapping_add(*shift)..pages.end.wrapping_add(*shift));
        }
        space().change(&pages, window.as_slice(), |map| map.place(pages.clone(), protection, file))
    }

    fn unmap(&self, range: Range<u64>) -> Result {
        within(range).map(|pages| space().map.lock().remove(pages))
    }

    fn protect(&self, range: Range<u64>, protection: Protection) -> Result {
        let (pages, windows) = (within(range)?, space().windows());
        let touched = windows.iter().filter_map(|it| it.within(&pages));
        let new: Vec<_> = touched.map(|it| Window { protection, ..it }).collect();
        space().change(&pages, &new, |map| map.protect(pages.clone(), protection))
    }

    fn remap(&self, from: Range<u64>, to: Range<u64>) -> Result {
        let (from, to, windows) = (within(from)?, within(to)?, space().windows());
        let last = from.end.saturating_sub(1).max(from.start);
        let distance = to.start.wrapping_sub(from.start);
        let growth = windows.iter().find(|it| it.pages.contains(&last)).map(|it| Window {
            pages: from.end.wrapping_add(distance)..to.end,
            shift: it.shift.wrapping_sub(distance),
            ..it.clone()
        });
        let growth = growth.filter(|it| !it.pages.is_empty());
        space().change(&to, growth.as_slice(), |map| map.remap(from, to.clone()))
    }

    fn advise(&self, range: Range<u64>, advice: Advice) -> Result {
        let pages = within(range)?;
        if matches!(advice, Advice::Sync | Advice::Remove) {
            let windows = space().windows();
            let touched = windows.iter().filter_map(|it| it.within(&pages));
            touched.for_each(|it| rmap::write_back(&it.inode, &it.offsets()));
        }
        let mut map = space().map.lock();
        match advice {
            Advice::Discard => map.discard(pages),
            Advice::Sync => {
                map.merge(pages.clone(), Merge::Thorough)?;
                each_shared(&mut map, pages, |object, _| object.sync(true))
            }
            Advice::Remove
                if map.vmas.touching(pages.clone()).any(|it| it.1.sharing().is_none()) =>
            {
                Err(Errno::INVAL)
            }
            Advice::Remove => {
                map.merge(pages.clone(), Merge::Both)?;
                let mode = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
                each_shared(&mut map, pages.clone(), |object, Range { start, end }| {
                    object.resize(Resize::Allocate { mode, offset: start, length: end - start })?;
                    rmap::invalidate(&object.inode(), start..end, None);
                    Ok(())
                })?;
                map.merge(pages, Merge::Thorough)
            }
            // Every page is in memory already, and none can be large.
            // A page leaves an enclave only encrypted, so it needs no lock.
            Advice::Populate { .. } | Advice::Huge(_) | Advice::Lock(_) => Ok(()),
        }
    }

    fn residency(&self, start: u64, pages: &mut [u8]) -> Result {
        let map = space().map.lock();
        for (address, page) in (start..).step_by(PAGE_SIZE as usize).zip(pages) {
            *page = map.vmas.find(address).ok_or(Errno::NOMEM)?.1.filled.into();
        }
        Ok(())
    }

    unsafe fn read_guest(&self, address: u64, into: &mut [u8]) -> Result {
        if into.is_empty() {
            return Ok(());
        }
        space().access(address, into.len(), false, |memory| memory.read(address, into))?
    }

    unsafe fn write_guest(&self, address: u64, from: &[u8]) -> Result {
        if from.is_empty() {
            return Ok(());
        }
        space().access(address, from.len(), true, |memory| memory.write(address, from))
    }

    unsafe fn compare_exchange_guest(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        if !address.is_multiple_of(4) {
            return Err(Errno::FAULT);
        }
        space()
            .access(address, 4, true, |memory| memory.compare_exchange(address, expected, new))?
    }

    unsafe fn write_code(&self, address: u64, code: &[u8]) -> Result {
        let map = space().map.lock();
        if map.vmas.accessible_length(address, code.len() as u64, false) < code.len() as u64 {
            return Err(Errno::FAULT);
        }
        map.memory.while_frozen(|| map.memory.write(address, code));
        Ok(())
    }

    fn publish(&self) {
        // There is nobody left to tell of a failure.
        let _ = space().map.lock().merge(self.guest_range(), Merge::Out);
        space().before_wait();
    }
}

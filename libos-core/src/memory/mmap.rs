//! `mmap`, `munmap`, `mprotect` and `brk`, like Linux's `mm/mmap.c`.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::{AddressSpace, MAX_VMAS, Map, Object, VmFlags, Vma, vma};
use crate::abi::fs::FileId;
use crate::abi::memory::{PAGE_SIZE, Protection, page_down, page_up};
use crate::abi::{Errno, Result};
use crate::fs::{File, Mappable};
use crate::pal::{Backing, Handle, host_io, machine};
use crate::process::{Resource, Task};

/// Large anonymous mappings start on such a boundary, so that the host can use large pages.
const HUGE_PAGE: u64 = 2 << 20;

/// This bounds the cost of an `mmap` among many mappings.
const MOST_GAPS_TRIED: usize = 128;

/// Where a mapping goes.
#[derive(Clone, Copy)]
pub enum Placement {
    /// At this address if there is room, or else anywhere. 0 has no preference.
    Near(u64),
    /// Here, over whatever is there.
    Over(u64),
    /// Here, or it is `EEXIST`.
    At(u64),
    /// In the lowest 2 GiB.
    Low,
}

/// What a mapping shows.
pub enum Contents<'a> {
    Zeros { reserve: bool },
    File { file: &'a File, offset: u64 },
}

pub struct Mapping<'a> {
    pub place: Placement,
    pub length: u64,
    pub protection: Protection,
    pub vm_flags: VmFlags,
    pub contents: Contents<'a>,
}

/// New memory that no file stands behind.
struct Zeros {
    reserve: bool,
    /// Present if it is shared.
    id: Option<FileId>,
    /// Under a memory limit, shared memory is a host object. Otherwise the host could not count the
    /// pages that a process has filled and left behind.
    handle: Option<Arc<Handle>>,
}

impl Zeros {
    fn new(task: &Task, length: u64, shared: bool, reserve: bool) -> Result<Self> {
        let mut handle = None;
        if shared && task.kernel.config.policy.limits.memory.is_some() {
            let object =
                handle.insert(Arc::new(host_io().create_memory().map_err(|_| Errno::NOMEM)?));
            host_io().set_length(object, length).map_err(|_| Errno::NOMEM)?;
        }
        Ok(Self { reserve, id: shared.then(|| task.kernel.new_file_id()), handle })
    }

    fn parts(&self) -> (Option<Object>, Backing<'_>) {
        let guard = self.handle.clone().map(|handle| handle as _);
        let backing = match &self.handle {
            Some(handle) => Backing::File { handle, offset: 0 },
            None => Backing::Zeros { reserve: self.reserve },
        };
        (
            self.id.map(|id| Object {
                id,
                dentry: None,
                may_write: true,
                _guard: guard,
                pager: None,
            }),
            backing,
        )
    }
}

/// The pages from `address`, which must be aligned, that hold `length` bytes.
pub fn pages(address: u64, length: u64, overflow: Errno) -> Result<Range<u64>> {
    if !address.is_multiple_of(PAGE_SIZE) {
        return Err(Errno::INVAL);
    }
    Ok(address..address.checked_add(length).and_then(page_up).ok_or(overflow)?)
}

impl AddressSpace {
    /// Makes a mapping, and returns its address.
    pub fn map(&self, task: &Task, mapping: Mapping<'_>) -> Result<u64> {
        let Mapping { place, length, protection, mut vm_flags, contents } = mapping;
        let length = page_up(length).ok_or(Errno::NOMEM)?;
        let shared = vm_flags.contains(VmFlags::SHARED);
        let zeros = |reserve| Zeros::new(task, length, shared, reserve);
        let fresh;
        let file_handle;
        let mut text = None;
        let (object, backing) = match contents {
            Contents::Zeros { reserve } => {
                fresh = zeros(reserve)?;
                fresh.parts()
            }
            Contents::File { file, offset } => {
                let (object, handle) = open_for_mapping(task, file, protection, shared)?;
                let end = offset
                    .checked_add(length)
                    .filter(|&end| end <= i64::MAX as u64)
                    .ok_or(Errno::OVERFLOW)?;
                if let Some(pager) = &object.pager {
                    pager.fill(offset..end)?;
                    if shared && protection.contains(Protection::WRITE) {
                        pager.expect_writes();
                    }
                }
                file_handle = handle;
                text = Some(file).filter(|_| protection == Protection::READ_EXEC && !shared);
                match &file_handle {
                    Some(handle) => (Some(object), Backing::File { handle, offset }),
                    None => {
                        fresh = zeros(true)?;
                        let (own, backing) = fresh.parts();
                        (own.map(|own| Object { may_write: object.may_write, ..own }), backing)
                    }
                }
            }
        };
        let offset = if let Backing::File { offset, .. } = backing { offset } else { 0 };

        let mut map = self.map.lock();
        let huge = object.is_none() && length.is_multiple_of(HUGE_PAGE);
        let start = map.choose(place, length, if huge { HUGE_PAGE } else { PAGE_SIZE })?;
        let range = start..start + length;
        map.admit(task, length - map.mapped_bytes(range.clone()))?;
        map.release_stubs(range.clone());
        let rewritten =
            text.is_some_and(|file| map.map_rewritten(task, file, range.clone(), offset));
        if !rewritten {
            // Where a shared mapping is a copy, one that nothing can change need not be kept up.
            let is_constant =
                !machine().is_paged() && object.as_ref().is_some_and(Object::is_constant);
            machine().map(range.clone(), protection, shared && !is_constant, backing)?;
        }
        vm_flags.set(VmFlags::LOCKED, vm_flags.contains(VmFlags::LOCKED) || map.lock_future);
        let replaced = map.vmas.remove(range.clone());
        let object = object.map(Arc::new);
        map.vmas.insert(start, Vma { end: range.end, protection, vm_flags, object, offset });
        drop((map, replaced));
        Ok(start)
    }

    pub fn unmap(&self, address: u64, length: u64) -> Result {
        let range = pages(address, length, Errno::INVAL)?;
        if range.is_empty() || range.end > 1 << 47 {
            return Err(Errno::INVAL);
        }
        let mut map = self.map.lock();
        let removed = map.check_unsealed(range.clone()).and_then(|()| map.unmap(range));
        drop(map);
        removed.map(drop)
    }

    pub fn protect(&self, address: u64, length: u64, protection: Protection) -> Result {
        let range = pages(address, length, Errno::NOMEM)?;
        let mut map = self.map.lock();
        let mapped = range.start..map.vmas.mapped_until(range.clone());
        map.check_unsealed(mapped.clone())?;
        let sealed = |vma: &Vma| vma.object.as_ref().is_some_and(|object| !object.may_write);
        if protection.contains(Protection::WRITE)
            && map.vmas.within(mapped.clone()).any(|(_, vma)| sealed(vma))
        {
            return Err(Errno::ACCES);
        }
        if protection.contains(Protection::WRITE) {
            map.vmas.within(mapped.clone()).for_each(|(_, vma)| vma.expect_writes());
        }
        if !mapped.is_empty() {
            machine().protect(mapped.clone(), protection)?;
            map.vmas.update(mapped.clone(), |vma| vma.set_protection(protection));
        }
        if mapped == range { Ok(()) } else { Err(Errno::NOMEM) }
    }

    /// Says where the heap starts.
    pub fn start_heap(&self, address: u64) {
        self.map.lock().heap = address..address;
    }

    /// Keeps the program break where it is from now on, since no address is above the heap's start.
    pub fn fix_break(&self) {
        self.map.lock().heap.start = u64::MAX;
    }

    /// Moves the program break if it can, and returns where the break then is.
    pub fn set_break(&self, task: &Task, target: u64) -> u64 {
        let mut map = self.map.lock();
        if map.move_break(task, target).is_some() {
            map.heap.end = target;
        }
        map.heap.end
    }

    /// Whether an access that has just faulted at `address` deserves another try.
    pub fn handle_fault(&self, task: &Task, address: u64, fetching: bool) -> bool {
        let mut map = self.map.lock();
        if let Some((_, vma)) = map.vmas.find(address) {
            // Text is not executable while one of its call sites is being rewritten.
            return fetching && vma.protection.contains(Protection::EXEC);
        }
        // The stack is mapped whole, so it needs to grow only after its limit has been raised.
        let floor = page_down(map.stack_top.saturating_sub(task.process.limit(Resource::Stack)));
        let floor = floor.max(map.ceiling + (1 << 20));
        let above = map.vmas.within(floor..map.stack_top).next();
        let stack = above.filter(|(_, vma)| vma.vm_flags.contains(VmFlags::STACK));
        let Some((bottom, vma)) = stack.map(|(part, vma)| (part.start, vma.clone())) else {
            return false;
        };
        let grown = (floor..bottom).contains(&address)
            && machine()
                .map(floor..bottom, vma.protection, false, Backing::Zeros { reserve: false })
                .is_ok();
        if grown {
            map.vmas.insert(floor, Vma { end: bottom, ..vma });
        }
        grown
    }
}

/// Checks that `file` may be mapped so, and asks it for what to map.
pub(super) fn open_for_mapping(
    task: &Task,
    file: &File,
    protection: Protection,
    shared: bool,
) -> Result<(Object, Option<Arc<Handle>>)> {
    let flags = file.flags();
    let writes = shared && protection.contains(Protection::WRITE);
    if !flags.readable() || (writes && !flags.writable()) {
        return Err(Errno::ACCES);
    }
    let Mappable { handle, sealed, guard, pager } =
        file.ops.mappable(task, shared && flags.writable())?;
    if writes && sealed {
        return Err(Errno::PERM);
    }
    let may_write = !shared || (flags.writable() && !sealed);
    let dentry = Some(file.dentry.clone());
    Ok((Object { id: file.dentry.inode.id(), dentry, may_write, _guard: guard, pager }, handle))
}

impl Map {
    /// Finds the address for a new mapping.
    pub(super) fn choose(&mut self, place: Placement, length: u64, alignment: u64) -> Result<u64> {
        let bounds = machine().guest_range();
        let range_at = |start: u64| {
            let end = start.checked_add(length).filter(|&end| end <= bounds.end);
            if start < bounds.start {
                Err(Errno::PERM)
            } else {
                end.map(|end| start..end).ok_or(Errno::NOMEM)
            }
        };
        let is_stubs = |(_, vma): (_, &Vma)| vma.vm_flags.contains(VmFlags::STUBS);
        match place {
            Placement::Over(start) | Placement::At(start) if !start.is_multiple_of(PAGE_SIZE) => {
                Err(Errno::INVAL)
            }
            Placement::Over(start) if self.vmas.within(range_at(start)?).any(is_stubs) => {
                Err(Errno::NOMEM)
            }
            Placement::At(start) if !self.vmas.is_free(range_at(start)?) => Err(Errno::EXIST),
            Placement::Over(start) | Placement::At(start) => {
                self.check_unsealed(range_at(start)?).map(|()| start)
            }
            Placement::Low => {
                let end = bounds.end.min(2 << 30);
                self.vmas.find_free(end / 2..end, length, PAGE_SIZE).ok_or(Errno::NOMEM)
            }
            Placement::Near(hint) => {
                let hint = page_down(hint);
                if range_at(hint).is_ok_and(|range| self.vmas.is_free(range)) {
                    return Ok(hint);
                }
                self.find_room(bounds.start, length, alignment).ok_or(Errno::NOMEM)
            }
        }
    }

    /// The highest free place above `floor`, as on Linux, unless that lies past many that are too
    /// small.
    fn find_room(&mut self, floor: u64, length: u64, alignment: u64) -> Option<u64> {
        let mut near = self.vmas.gaps(floor..self.frontier).take(MOST_GAPS_TRIED);
        let found = near.find_map(|gap| {
            self.frontier = gap.start;
            vma::fit(gap, length, alignment)
        });
        self.frontier = found.unwrap_or(self.frontier);
        let below = |ceiling| self.vmas.find_free(floor..ceiling, length, alignment);
        let start = found.or_else(|| below(self.bottom)).or_else(|| below(self.ceiling))?;
        self.bottom = self.bottom.min(start);
        Some(start)
    }

    /// Checks the limits, for a change that maps `growth` more bytes.
    pub(super) fn admit(&self, task: &Task, growth: u64) -> Result {
        let fits =
            self.vmas.size().saturating_add(growth) <= task.process.limit(Resource::AddressSpace);
        if fits && self.vmas.count() < MAX_VMAS { Ok(()) } else { Err(Errno::NOMEM) }
    }

    /// Refuses a change to what `mseal` has fixed.
    pub(super) fn check_unsealed(&self, range: Range<u64>) -> Result {
        let sealed = |(_, vma): (_, &Vma)| vma.vm_flags.contains(VmFlags::SEALED);
        if self.vmas.within(range).any(sealed) { Err(Errno::PERM) } else { Ok(()) }
    }

    fn mapped_bytes(&self, range: Range<u64>) -> u64 {
        self.vmas.within(range).map(|(part, _)| part.end - part.start).sum()
    }

    /// Unmaps all of `range` but the kernel's stubs. Returns the pieces, to be dropped unlocked.
    pub(super) fn unmap(&mut self, range: Range<u64>) -> Result<Vec<(u64, Vma)>> {
        self.release_stubs(range.clone());
        let mut removed = Vec::new();
        let mut runs: Vec<Range<u64>> = Vec::new();
        for (part, vma) in self.vmas.within(range) {
            match runs.last_mut() {
                _ if vma.vm_flags.contains(VmFlags::STUBS) => {}
                Some(run) if run.end == part.start => run.end = part.end,
                _ => runs.push(part),
            }
        }
        for run in runs {
            machine().unmap(run.clone())?;
            removed.append(&mut self.forget(run));
        }
        Ok(removed)
    }

    /// Records that the host no longer has `range` mapped.
    pub(super) fn forget(&mut self, range: Range<u64>) -> Vec<(u64, Vma)> {
        if range.end <= self.ceiling {
            self.frontier = self.frontier.max(range.end);
            if range.contains(&self.bottom) {
                self.bottom = range.end;
            }
        }
        self.vmas.remove(range)
    }

    fn move_break(&mut self, task: &Task, target: u64) -> Option<()> {
        let size = target.checked_sub(self.heap.start)?;
        let (old, new) = (page_up(self.heap.end)?, page_up(target)?);
        if new <= old {
            self.check_unsealed(new..old).ok()?;
            return self.unmap(new..old).ok().map(drop);
        }
        (size <= task.process.limit(Resource::Data)).then_some(())?;
        self.choose(Placement::At(old), new - old, PAGE_SIZE).ok()?;
        self.admit(task, new - old).ok()?;
        let protection = Protection::READ_WRITE;
        machine().map(old..new, protection, false, Backing::Zeros { reserve: true }).ok()?;
        self.vmas.insert(
            old,
            Vma { end: new, protection, vm_flags: VmFlags::HEAP, object: None, offset: 0 },
        );
        Some(())
    }
}

//! `madvise`, `msync`, `mlock` and `mseal`, like Linux's `mm/madvise.c` and `mm/mlock.c`.

use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::general as linux;

use super::mmap::pages;
use super::{AddressSpace, Map, VmFlags, Vma};
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};
use crate::abi::{Errno, Result};
use crate::pal::{Advice, machine};
use crate::process::{Capability, Resource, Task};

impl Map {
    /// Applies `act` to each mapped part of `range`. A gap is `ENOMEM`, once the rest is done.
    fn for_each(
        &mut self,
        range: Range<u64>,
        act: impl Fn(&mut Self, Range<u64>, &Vma) -> Result,
    ) -> Result {
        let parts = self.vmas.within(range.clone());
        let parts = parts.filter(|(_, vma)| !vma.vm_flags.contains(VmFlags::STUBS));
        let parts: Vec<_> = parts.map(|(part, vma)| (part, vma.clone())).collect();
        parts.into_iter().try_for_each(|(part, vma)| act(self, part, &vma))?;
        if self.vmas.mapped_until(range.clone()) == range.end { Ok(()) } else { Err(Errno::NOMEM) }
    }

    fn mark(&mut self, range: Range<u64>, mark: VmFlags, on: bool) -> Result {
        self.vmas.update(range, |vma| vma.vm_flags.set(mark, on));
        Ok(())
    }

    /// Checks `RLIMIT_MEMLOCK`, for locking `range` as well as what is locked already.
    fn admit_lock(&self, task: &Task, range: Range<u64>) -> Result {
        let bytes = |range, locked| -> u64 {
            let parts = self.vmas.within(range);
            let parts = parts.filter(|(_, vma)| vma.vm_flags.contains(VmFlags::LOCKED) == locked);
            parts.map(|(part, _)| part.end - part.start).sum()
        };
        match task.process.limit(Resource::LockedMemory) {
            _ if task.credentials().has(Capability::IPC_LOCK) => Ok(()),
            0 => Err(Errno::PERM),
            limit if bytes(0..u64::MAX, true) + bytes(range, false) > limit => Err(Errno::NOMEM),
            _ => Ok(()),
        }
    }
}

impl AddressSpace {
    /// `madvise(2)`
    pub fn advise(&self, address: u64, length: u64, advice: u32) -> Result {
        type Act = fn(&mut Map, Range<u64>, &Vma) -> Result;
        fn unlocked(vma: &Vma) -> Result {
            if vma.vm_flags.contains(VmFlags::LOCKED) { Err(Errno::INVAL) } else { Ok(()) }
        }
        fn discardable(vma: &Vma) -> Result {
            let is_fixed = vma.vm_flags.contains(VmFlags::SEALED)
                && vma.object.is_none()
                && !vma.protection.contains(Protection::WRITE);
            if is_fixed { Err(Errno::PERM) } else { unlocked(vma) }
        }
        fn anonymous(vma: &Vma) -> Result {
            if vma.object.is_none() { Ok(()) } else { Err(Errno::INVAL) }
        }
        let act: Act = match advice {
            // These are hints, which Linux too may do nothing about.
            linux::MADV_NORMAL..=linux::MADV_WILLNEED
            | linux::MADV_DONTDUMP
            | linux::MADV_DODUMP
            | linux::MADV_COLD
            | linux::MADV_PAGEOUT => |_, _, _| Ok(()),
            linux::MADV_DONTNEED => |_, part, vma| {
                discardable(vma)?;
                machine().advise(part, Advice::Discard)
            },
            linux::MADV_FREE => |_, part, vma| {
                discardable(vma).and(anonymous(vma))?;
                machine().advise(part, Advice::Discard)
            },
            linux::MADV_REMOVE => |_, part, vma| {
                unlocked(vma)?;
                // The host would allow it, since it knows nothing of how a copied file was opened.
                if vma.object.as_ref().is_some_and(|object| !object.may_write) {
                    return Err(Errno::ACCES);
                }
                vma.expect_writes();
                machine().advise(part, Advice::Remove)
            },
            linux::MADV_POPULATE_READ => {
                |_, part, _| machine().advise(part, Advice::Populate { write: false })
            }
            linux::MADV_POPULATE_WRITE => {
                |_, part, _| machine().advise(part, Advice::Populate { write: true })
            }
            linux::MADV_HUGEPAGE => |_, part, _| machine().advise(part, Advice::Huge(true)),
            linux::MADV_NOHUGEPAGE => |_, part, _| machine().advise(part, Advice::Huge(false)),
            linux::MADV_DONTFORK => |map, part, _| map.mark(part, VmFlags::DONT_FORK, true),
            linux::MADV_DOFORK => |map, part, _| map.mark(part, VmFlags::DONT_FORK, false),
            linux::MADV_KEEPONFORK => |map, part, _| map.mark(part, VmFlags::WIPE_ON_FORK, false),
            linux::MADV_WIPEONFORK => |map, part, vma| {
                anonymous(vma)?;
                map.mark(part, VmFlags::WIPE_ON_FORK, true)
            },
            _ => return Err(Errno::INVAL),
        };
        self.map.lock().for_each(pages(address, length, Errno::INVAL)?, act)
    }

    /// `msync(2)`. The host's page cache is coherent, so only `wait` leaves anything to do.
    pub fn sync(&self, address: u64, length: u64, wait: bool, invalidate: bool) -> Result {
        self.map.lock().for_each(pages(address, length, Errno::NOMEM)?, |_, part, vma| match () {
            () if invalidate && vma.vm_flags.contains(VmFlags::LOCKED) => Err(Errno::BUSY),
            () if wait && vma.is_shared() => match vma.pager() {
                Some(pager) => pager.sync(),
                None => machine().advise(part, Advice::Sync),
            },
            () => Ok(()),
        })
    }

    /// Brings pages in ahead of their use, as far as that can be done.
    pub fn populate(&self, address: u64, length: u64) {
        for (part, vma) in
            self.map.lock().vmas.within(page_down(address)..address.saturating_add(length))
        {
            let write = vma.protection.contains(Protection::WRITE) && !vma.is_shared();
            let _ = machine().advise(part, Advice::Populate { write });
        }
    }

    /// `mseal(2)`
    pub fn seal(&self, address: u64, length: u64) -> Result {
        let range = pages(address, length, Errno::INVAL)?;
        let mut map = self.map.lock();
        if map.vmas.mapped_until(range.clone()) != range.end {
            return Err(Errno::NOMEM);
        }
        map.mark(range, VmFlags::SEALED, true)
    }

    /// `mlock(2)` and `munlock(2)`
    pub fn set_locked(&self, task: &Task, address: u64, length: u64, locked: bool) -> Result {
        let length = length.checked_add(address % PAGE_SIZE).ok_or(Errno::INVAL)?;
        let range = pages(page_down(address), length, Errno::INVAL)?;
        let mut map = self.map.lock();
        if locked {
            map.admit_lock(task, range.clone())?;
        }
        map.for_each(range, |map, part, vma| {
            // The host knows nothing of a guest's privilege to pass the limit.
            let is_privileged = || task.credentials().has(Capability::IPC_LOCK);
            machine()
                .advise(part.clone(), Advice::Lock(locked))
                .or_else(|error| if is_privileged() { Ok(()) } else { Err(error) })?;
            map.mark(part, VmFlags::LOCKED, locked)?;
            // Linux fails where it cannot bring the pages in.
            if locked && vma.protection == Protection::empty() { Err(Errno::NOMEM) } else { Ok(()) }
        })
    }

    /// `mlockall(2)`; with neither flag, `munlockall(2)`.
    pub fn lock_all(&self, task: &Task, current: bool, future: bool) -> Result {
        let mut map = self.map.lock();
        if current || future {
            map.admit_lock(task, 0..if current { u64::MAX } else { 0 })?;
        }
        map.lock_future = future;
        if !current && !future {
            let mut locked =
                map.vmas.iter().filter(|(_, it)| it.vm_flags.contains(VmFlags::LOCKED));
            locked
                .try_for_each(|(start, it)| machine().advise(start..it.end, Advice::Lock(false)))?;
        }
        if current || !future { map.mark(0..u64::MAX, VmFlags::LOCKED, current) } else { Ok(()) }
    }
}

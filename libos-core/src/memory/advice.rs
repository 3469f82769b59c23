//! What a guest may say about pages that it has mapped: `madvise`, `msync`, `mlock`, `mseal`.

use alloc::vec::Vec;
use core::ops::Range;

use linux_raw_sys::general as linux;

use super::mapping::pages;
use super::{AddressSpace, Map, Marks, Region};
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};
use crate::abi::{Errno, Result};
use crate::pal::{Advice, machine};
use crate::process::{Capability, Resource, Task};

impl Map {
    /// Applies `act` to each mapped part of `range`. A gap is `ENOMEM`, once the rest is done.
    fn for_each(
        &mut self,
        range: Range<u64>,
        act: impl Fn(&mut Self, Range<u64>, &Region) -> Result,
    ) -> Result {
        let parts = self.regions.within(range.clone());
        let parts = parts.filter(|(_, region)| !region.marks.contains(Marks::STUBS));
        let parts: Vec<_> = parts.map(|(part, region)| (part, region.clone())).collect();
        parts.into_iter().try_for_each(|(part, region)| act(self, part, &region))?;
        if self.regions.mapped_until(range.clone()) == range.end {
            Ok(())
        } else {
            Err(Errno::NOMEM)
        }
    }

    fn mark(&mut self, range: Range<u64>, mark: Marks, on: bool) -> Result {
        self.regions.update(range, |region| region.marks.set(mark, on));
        Ok(())
    }

    /// Checks `RLIMIT_MEMLOCK`, for locking `range` as well as what is locked already.
    fn admit_lock(&self, task: &Task, range: Range<u64>) -> Result {
        let bytes = |range, locked| -> u64 {
            let parts = self.regions.within(range);
            let parts = parts.filter(|(_, region)| region.marks.contains(Marks::LOCKED) == locked);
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
        type Act = fn(&mut Map, Range<u64>, &Region) -> Result;
        fn unlocked(region: &Region) -> Result {
            if region.marks.contains(Marks::LOCKED) { Err(Errno::INVAL) } else { Ok(()) }
        }
        fn discardable(region: &Region) -> Result {
            let is_fixed = region.marks.contains(Marks::SEALED)
                && region.object.is_none()
                && !region.protection.contains(Protection::WRITE);
            if is_fixed { Err(Errno::PERM) } else { unlocked(region) }
        }
        fn anonymous(region: &Region) -> Result {
            if region.object.is_none() { Ok(()) } else { Err(Errno::INVAL) }
        }
        let act: Act = match advice {
            // These are hints, which Linux too may do nothing about.
            linux::MADV_NORMAL..=linux::MADV_WILLNEED
            | linux::MADV_DONTDUMP
            | linux::MADV_DODUMP
            | linux::MADV_COLD
            | linux::MADV_PAGEOUT => |_, _, _| Ok(()),
            linux::MADV_DONTNEED => |_, part, region| {
                discardable(region)?;
                machine().advise(part, Advice::Discard)
            },
            linux::MADV_FREE => |_, part, region| {
                discardable(region).and(anonymous(region))?;
                machine().advise(part, Advice::Discard)
            },
            linux::MADV_REMOVE => |_, part, region| {
                unlocked(region)?;
                // The host would allow it, since it knows nothing of how a copied file was opened.
                if region.object.as_ref().is_some_and(|object| !object.may_write) {
                    return Err(Errno::ACCES);
                }
                region.expect_writes();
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
            linux::MADV_DONTFORK => |map, part, _| map.mark(part, Marks::DONT_FORK, true),
            linux::MADV_DOFORK => |map, part, _| map.mark(part, Marks::DONT_FORK, false),
            linux::MADV_KEEPONFORK => |map, part, _| map.mark(part, Marks::WIPE_ON_FORK, false),
            linux::MADV_WIPEONFORK => |map, part, region| {
                anonymous(region)?;
                map.mark(part, Marks::WIPE_ON_FORK, true)
            },
            _ => return Err(Errno::INVAL),
        };
        self.map.lock().for_each(pages(address, length, Errno::INVAL)?, act)
    }

    /// `msync(2)`. The host's page cache is coherent, so only `wait` leaves anything to do.
    pub fn sync(&self, address: u64, length: u64, wait: bool, invalidate: bool) -> Result {
        self.map.lock().for_each(pages(address, length, Errno::NOMEM)?, |_, part, region| {
            match () {
                () if invalidate && region.marks.contains(Marks::LOCKED) => Err(Errno::BUSY),
                () if wait && region.is_shared() => match region.pager() {
                    Some(pager) => pager.sync(),
                    None => machine().advise(part, Advice::Sync),
                },
                () => Ok(()),
            }
        })
    }

    /// Brings pages in ahead of their use, as far as that can be done.
    pub fn populate(&self, address: u64, length: u64) {
        for (part, region) in
            self.map.lock().regions.within(page_down(address)..address.saturating_add(length))
        {
            let write = region.protection.contains(Protection::WRITE) && !region.is_shared();
            let _ = machine().advise(part, Advice::Populate { write });
        }
    }

    /// `mseal(2)`
    pub fn seal(&self, address: u64, length: u64) -> Result {
        let range = pages(address, length, Errno::INVAL)?;
        let mut map = self.map.lock();
        if map.regions.mapped_until(range.clone()) != range.end {
            return Err(Errno::NOMEM);
        }
        map.mark(range, Marks::SEALED, true)
    }

    /// `mlock(2)` and `munlock(2)`
    pub fn set_locked(&self, task: &Task, address: u64, length: u64, locked: bool) -> Result {
        let length = length.checked_add(address % PAGE_SIZE).ok_or(Errno::INVAL)?;
        let range = pages(page_down(address), length, Errno::INVAL)?;
        let mut map = self.map.lock();
        if locked {
            map.admit_lock(task, range.clone())?;
        }
        map.for_each(range, |map, part, region| {
            // The host knows nothing of a guest's privilege to pass the limit.
            let is_privileged = || task.credentials().has(Capability::IPC_LOCK);
            machine()
                .advise(part.clone(), Advice::Lock(locked))
                .or_else(|error| if is_privileged() { Ok(()) } else { Err(error) })?;
            map.mark(part, Marks::LOCKED, locked)?;
            // Linux fails where it cannot bring the pages in.
            if locked && region.protection == Protection::empty() {
                Err(Errno::NOMEM)
            } else {
                Ok(())
            }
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
            let mut locked = map.regions.iter().filter(|(_, it)| it.marks.contains(Marks::LOCKED));
            locked
                .try_for_each(|(start, it)| machine().advise(start..it.end, Advice::Lock(false)))?;
        }
        if current || !future { map.mark(0..u64::MAX, Marks::LOCKED, current) } else { Ok(()) }
    }
}

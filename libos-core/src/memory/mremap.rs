//! `mremap`, like Linux's `mm/mremap.c`.

use super::mmap::pages;
use super::{AddressSpace, Placement, VmFlags, Vma};
use crate::abi::memory::{PAGE_SIZE, RemapFlags, page_up};
use crate::abi::{Errno, Result};
use crate::pal::{Backing, machine};
use crate::process::Task;

impl AddressSpace {
    /// `mremap(2)`. With an `old_length` of 0, a shared mapping is mapped a second time.
    pub fn remap(
        &self,
        task: &Task,
        address: u64,
        old_length: u64,
        length: u64,
        flags: RemapFlags,
        target: u64,
    ) -> Result<u64> {
        let mut old = pages(address, old_length, Errno::INVAL)?;
        let length = page_up(length).filter(|&length| length > 0).ok_or(Errno::INVAL)?;
        let fixed = flags.contains(RemapFlags::FIXED);
        let keeps_place = flags.contains(RemapFlags::DONTUNMAP);
        if keeps_place && (!flags.contains(RemapFlags::MAYMOVE) || length != old.end - old.start) {
            return Err(Errno::INVAL);
        }
        if fixed {
            let new = pages(target, length, Errno::INVAL)?;
            if !flags.contains(RemapFlags::MAYMOVE) || (new.start < old.end && old.start < new.end)
            {
                return Err(Errno::INVAL);
            }
        }

        // Declared first, so that the pieces are dropped after the lock is.
        let mut removed = alloc::vec::Vec::new();
        let mut map = self.map.lock();
        let found =
            map.vmas.find(address).filter(|(_, vma)| !vma.vm_flags.contains(VmFlags::STUBS));
        let (start, vma) = found.ok_or(Errno::FAULT)?;
        let vma = Vma { offset: vma.offset + (address - start), ..vma.clone() };
        map.check_unsealed(address..old.end.max(address + 1))?;
        if length <= old.end - old.start {
            removed.append(&mut map.unmap(address + length..old.end)?);
            old.end = address + length;
            if !fixed && !keeps_place {
                return Ok(address);
            }
        }
        if old.end > vma.end {
            return Err(Errno::FAULT);
        }
        if (old.is_empty() && !vma.is_shared()) || (keeps_place && vma.object.is_some()) {
            return Err(Errno::INVAL);
        }

        let growth = length - (old.end - old.start);
        map.admit(task, if keeps_place { length } else { growth })?;
        if let Some(pager) = vma.pager() {
            let end = vma.offset.checked_add(length).filter(|&end| end <= i64::MAX as u64);
            pager.fill(vma.offset..end.ok_or(Errno::INVAL)?)?;
        }
        let new = match () {
            () if fixed => map.choose(Placement::Over(target), length, PAGE_SIZE)?,
            () if !keeps_place && map.choose(Placement::At(old.end), growth, PAGE_SIZE).is_ok() => {
                address
            }
            () if flags.contains(RemapFlags::MAYMOVE) => {
                map.choose(Placement::Near(0), length, PAGE_SIZE)?
            }
            () => return Err(Errno::NOMEM),
        };
        if new != address {
            map.restore_sites(old.clone(), vma.protection)?;
            map.release_stubs(old.clone());
        }
        machine().remap(old.clone(), new..new + length)?;
        let zeros = Backing::Zeros { reserve: false };
        if !keeps_place || machine().map(old.clone(), vma.protection, false, zeros).is_err() {
            removed.append(&mut map.forget(old));
        }
        removed.append(&mut map.vmas.remove(new..new + length));
        map.vmas.insert(new, Vma { end: new + length, ..vma });
        Ok(new)
    }
}

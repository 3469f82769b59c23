//! `mmap`, `mprotect`, `mremap`, `brk`, `madvise` and `mlock`.

use linux_raw_sys::general as linux;

use super::argument::known;
use crate::abi::fs::Fd;
use crate::abi::memory::{MapFlags, PAGE_SIZE, Protection, RemapFlags};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::memory::{Contents, Mapping, Placement, VmFlags, pages};
use crate::pal::machine;
use crate::process::Task;

calls! {
    mmap: Partial("`MAP_HUGETLB` is refused; `MAP_GROWSDOWN` has no effect."),
    munmap: Full,
    mprotect: Partial("`PROT_GROWSDOWN` changes only the pages that are named."),
    mremap: Partial("`MREMAP_DONTUNMAP` takes only private anonymous memory."),
    brk: Full,
    madvise: Partial("Hints about paging do not reach the host; merging and guard regions are refused."),
    msync: Full,
    mseal: Full,
    mincore: Full,
    mlock: Partial("What root locks beyond the caller's `ulimit -l` may still be swapped."),
    mlock2: Partial("As `mlock`."),
    munlock: Full,
    mlockall: Partial("Locks are counted against the limit, but the pages come in as they are used and may be swapped."),
    munlockall: Full,
}

fn mmap(
    task: &Task,
    address: u64,
    length: u64,
    protection: Protection,
    flags: MapFlags,
    fd: Fd,
    offset: u64,
) -> Result<u64> {
    if !offset.is_multiple_of(PAGE_SIZE) {
        return Err(Errno::INVAL);
    }
    let file = (!flags.contains(MapFlags::ANONYMOUS)).then(|| task.file(fd)).transpose()?;
    let mut vm_flags = match flags.bits() & linux::MAP_TYPE {
        _ if length == 0 => return Err(Errno::INVAL),
        linux::MAP_PRIVATE => VmFlags::empty(),
        linux::MAP_SHARED => VmFlags::SHARED,
        linux::MAP_SHARED_VALIDATE if file.is_some() => {
            known(flags).map(|_| VmFlags::SHARED).map_err(|_| Errno::OPNOTSUPP)?
        }
        _ => return Err(Errno::INVAL),
    };
    if flags.contains(MapFlags::HUGETLB) {
        return Err(if file.is_some() { Errno::INVAL } else { Errno::NOMEM });
    }
    vm_flags.set(VmFlags::LOCKED, flags.contains(MapFlags::LOCKED));
    let place = match () {
        () if flags.contains(MapFlags::FIXED_NOREPLACE) => Placement::At(address),
        () if flags.contains(MapFlags::FIXED) => Placement::Over(address),
        () if flags.contains(MapFlags::LOW_2G) => Placement::Low,
        () => Placement::Near(address),
    };
    let contents = match &file {
        Some(file) => Contents::File { file, offset },
        None => Contents::Zeros { reserve: !flags.contains(MapFlags::NORESERVE) },
    };
    let protection = protection & Protection::all();
    let start =
        task.memory().map(task, Mapping { place, length, protection, vm_flags, contents })?;
    if flags.contains(MapFlags::LOCKED) {
        // As on Linux, the mapping stands even if its pages cannot be brought in.
        let _ = task.memory().set_locked(task, start, length, true);
    }
    if flags.intersects(MapFlags::POPULATE | MapFlags::LOCKED) {
        task.memory().populate(start, length);
    }
    Ok(start)
}

fn munmap(task: &Task, address: u64, length: u64) -> Result {
    task.memory().unmap(address, length)
}

fn mprotect(task: &Task, address: u64, length: u64, protection: Protection) -> Result {
    let protection =
        protection - Protection::from_bits_retain(linux::PROT_GROWSDOWN | linux::PROT_SEM);
    task.memory().protect(address, length, known(protection)?)
}

fn mremap(
    task: &Task,
    address: u64,
    old_length: u64,
    length: u64,
    flags: RemapFlags,
    target: u64,
) -> Result<u64> {
    task.memory().remap(task, address, old_length, length, known(flags)?, target)
}

fn brk(task: &Task, target: u64) -> Result<u64> {
    Ok(task.memory().set_break(task, target))
}

fn madvise(task: &Task, address: u64, length: u64, advice: u32) -> Result {
    task.memory().advise(address, length, advice)
}

fn msync(task: &Task, address: u64, length: u64, flags: u32) -> Result {
    match flags & !linux::MS_INVALIDATE {
        0 | linux::MS_ASYNC | linux::MS_SYNC => {}
        _ => return Err(Errno::INVAL),
    }
    task.memory().sync(
        address,
        length,
        flags & linux::MS_SYNC != 0,
        flags & linux::MS_INVALIDATE != 0,
    )
}

fn mincore(_: &Task, address: u64, length: u64, mut out: Ptr<u8>) -> Result {
    let range = pages(address, length, Errno::NOMEM)?;
    let mut resident = [0; 4096];
    for start in range.clone().step_by(resident.len() * PAGE_SIZE as usize) {
        let count = resident.len().min(((range.end - start) / PAGE_SIZE) as usize);
        machine().residency(start, &mut resident[..count])?;
        out.write_array(&resident[..count])?;
        out = out.at(count);
    }
    Ok(())
}

fn mseal(task: &Task, address: u64, length: u64, flags: u64) -> Result {
    if flags == 0 { task.memory().seal(address, length) } else { Err(Errno::INVAL) }
}

fn mlock(task: &Task, address: u64, length: u64) -> Result {
    mlock2(task, address, length, 0)
}

fn mlock2(task: &Task, address: u64, length: u64, flags: u32) -> Result {
    if flags & !linux::MLOCK_ONFAULT != 0 {
        return Err(Errno::INVAL);
    }
    task.memory().set_locked(task, address, length, true)?;
    if flags == 0 {
        task.memory().populate(address, length);
    }
    Ok(())
}

fn munlock(task: &Task, address: u64, length: u64) -> Result {
    task.memory().set_locked(task, address, length, false)
}

fn mlockall(task: &Task, flags: u32) -> Result {
    match flags & !linux::MCL_ONFAULT {
        1..=3 => task.memory().lock_all(
            task,
            flags & linux::MCL_CURRENT != 0,
            flags & linux::MCL_FUTURE != 0,
        ),
        _ => Err(Errno::INVAL),
    }
}

fn munlockall(task: &Task) -> Result {
    task.memory().lock_all(task, false, false)
}

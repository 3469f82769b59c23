//! The `Memory` trait: the host's `mmap` and its kin, and copies like Linux's `copy_from_user`.
//! Guest memory is the lower part of the picoprocess's own.

use core::ops::Range;

use confined_io::Process;
use confined_io::syscall::Word;
use libos_base::abi::memory::{PAGE_SIZE, Protection};
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Advice, Backing, Memory, Span};
use linux_raw_sys::general as linux;

use super::call::Picoprocess;
use super::layout::GUEST;
use super::{Linux, resident};
use crate::image::{clathra_copy_guest, clathra_exchange_guest};

/// The start and the length of pages that are the guest's.
fn pages(range: Range<u64>) -> Result<(u64, u64)> {
    let inside = GUEST.start <= range.start && range.start <= range.end && range.end <= GUEST.end;
    if inside { Ok((range.start, range.end - range.start)) } else { Err(Errno::NOMEM) }
}

/// The result of a call that may have taken pages away.
fn changed(result: Result<u64>) -> Result {
    resident::invalidate();
    result.map(drop)
}

impl Memory for Linux {
    fn guest_range(&self) -> Range<u64> {
        GUEST
    }

    fn map(
        &self,
        range: Range<u64>,
        protection: Protection,
        shared: bool,
        backing: Backing<'_>,
    ) -> Result {
        let (start, length) = pages(range)?;
        let (flags, handle, offset) = match backing {
            Backing::Zeros { reserve: true } => (linux::MAP_ANONYMOUS, u64::MAX, 0),
            Backing::Zeros { reserve: false } => {
                (linux::MAP_ANONYMOUS | linux::MAP_NORESERVE, u64::MAX, 0)
            }
            Backing::File { handle, offset } => (0, handle.word(), offset),
        };
        let flags =
            flags | linux::MAP_FIXED | if shared { linux::MAP_SHARED } else { linux::MAP_PRIVATE };
        // SAFETY: no Rust reference points into guest memory.
        changed(unsafe { host!(mmap, start, length, protection.bits(), flags, handle, offset) })
    }

    fn unmap(&self, range: Range<u64>) -> Result {
        let (start, length) = pages(range)?;
        // SAFETY: no Rust reference points into guest memory.
        changed(unsafe { host!(munmap, start, length) })
    }

    fn protect(&self, range: Range<u64>, protection: Protection) -> Result {
        let (start, length) = pages(range)?;
        // SAFETY: no Rust reference points into guest memory.
        unsafe { host!(mprotect, start, length, protection.bits()) }.map(drop)
    }

    fn remap(&self, from: Range<u64>, to: Range<u64>) -> Result {
        let ((from, old_length), (to, length)) = (pages(from)?, pages(to)?);
        let flags = if from == to { 0 } else { linux::MREMAP_MAYMOVE | linux::MREMAP_FIXED };
        // SAFETY: no Rust reference points into guest memory.
        changed(unsafe { host!(mremap, from, old_length, length, flags, to) })
    }

    fn advise(&self, range: Range<u64>, advice: Advice) -> Result {
        let (start, length) = pages(range)?;
        // SAFETY: no Rust reference points into guest memory.
        let done = unsafe {
            match advice {
                Advice::Sync => host!(msync, start, length, linux::MS_SYNC),
                Advice::Discard => host!(madvise, start, length, linux::MADV_DONTNEED),
                Advice::Remove => host!(madvise, start, length, linux::MADV_REMOVE),
                Advice::Populate { write: false } => {
                    host!(madvise, start, length, linux::MADV_POPULATE_READ)
                }
                Advice::Populate { write: true } => {
                    host!(madvise, start, length, linux::MADV_POPULATE_WRITE)
                }
                Advice::Huge(true) => host!(madvise, start, length, linux::MADV_HUGEPAGE),
                Advice::Huge(false) => host!(madvise, start, length, linux::MADV_NOHUGEPAGE),
                Advice::Lock(true) => host!(mlock2, start, length, linux::MLOCK_ONFAULT),
                Advice::Lock(false) => host!(munlock, start, length),
            }
        };
        changed(done)
    }

    fn residency(&self, start: u64, resident: &mut [u8]) -> Result {
        let (start, length) = pages(start..start + resident.len() as u64 * PAGE_SIZE)?;
        // SAFETY: the host stores one byte for each page.
        unsafe { host!(mincore, start, length, resident.as_mut_ptr()) }.map(drop)
    }

    unsafe fn read_guest(&self, address: u64, into: &mut [u8]) -> Result {
        Picoprocess::check_guest_buffer(Span { address, length: into.len() as u64 })?;
        // SAFETY: the source is the guest's, and the signal handler catches a fault in it.
        let faulted =
            unsafe { clathra_copy_guest(into.as_mut_ptr(), address as *const u8, into.len()) };
        if faulted { Err(Errno::FAULT) } else { Ok(()) }
    }

    unsafe fn write_guest(&self, address: u64, from: &[u8]) -> Result {
        Picoprocess::check_guest_buffer(Span { address, length: from.len() as u64 })?;
        // SAFETY: the destination is the guest's, and the signal handler catches a fault in it.
        let faulted = unsafe { clathra_copy_guest(address as *mut u8, from.as_ptr(), from.len()) };
        if faulted { Err(Errno::FAULT) } else { Ok(()) }
    }

    unsafe fn compare_exchange_guest(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        Picoprocess::check_guest_buffer(Span { address, length: 4 })?;
        // SAFETY: the word is the guest's, and the signal handler catches a fault in it.
        let found = unsafe { clathra_exchange_guest(address as *mut u32, expected, new) };
        found.try_into().map_err(|_| Errno::FAULT)
    }
}

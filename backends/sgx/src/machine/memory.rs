//! An enclave's range of addresses (ELRANGE), and the rules for the pages in it.

use std::ffi::c_void;

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, MprotectFlags, ProtFlags};
use sgx_isa::{PageType, SecinfoFlags};

use super::error::{Error, require};
use crate::Blueprint;

pub const PAGE: u64 = 4096;
/// The usual `vm.mmap_min_addr`.
const LOWEST_ADDRESS: u64 = 64 << 10;

/// Where an enclave lies in this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// It can have no page below 64 KiB.
    Zero,
    Anywhere,
}

pub fn is_tcs(flags: SecinfoFlags) -> bool {
    flags.page_type() == PageType::Tcs as u8
}

/// What a page's SECINFO allows.
pub fn protection(flags: SecinfoFlags) -> ProtFlags {
    let mut protection = ProtFlags::empty();
    protection.set(ProtFlags::READ, flags.contains(SecinfoFlags::R));
    protection.set(ProtFlags::WRITE, flags.contains(SecinfoFlags::W));
    protection.set(ProtFlags::EXEC, flags.contains(SecinfoFlags::X));
    protection
}

/// Refuses what ECREATE, EADD or the driver would, before any address is computed from it.
pub fn check_layout(blueprint: &Blueprint, base: Base) -> Result<(), Error> {
    let lowest = if base == Base::Zero { LOWEST_ADDRESS } else { 0 };
    let size = blueprint.size;
    require("ECREATE", size.is_power_of_two(), "the size is not a power of two")?;
    require("ECREATE", size > lowest.max(PAGE), "the enclave is too small")?;

    let check = |holds, reason| require("EADD", holds, reason);
    let mut free = 0;
    for run in &blueprint.runs {
        check((run.offset | run.length) % PAGE == 0, "a page is not aligned")?;
        check(run.length > 0, "a run of pages is empty")?;
        check(run.offset >= lowest, "a page lies below 64 KiB")?;
        check(run.offset >= free, "pages overlap, or are out of order")?;
        free = run.offset.saturating_add(run.length);
        check(free <= size, "a page lies outside the enclave")?;
        let contents = run.measured.as_ref().map_or(0, Vec::len);
        check(contents as u64 <= run.length, "the contents are longer than their pages")?;

        let (read, write) = (SecinfoFlags::R, SecinfoFlags::W);
        let is_regular = run.flags - (read | write | SecinfoFlags::X) == PageType::Reg.into();
        check(is_regular || run.flags == PageType::Tcs.into(), "a page's SECINFO is not valid")?;
        check(run.flags & (read | write) != write, "a page is writable but not readable")?;
    }
    Ok(())
}

/// Private pages that take up memory only once they are touched.
pub struct Mapping {
    start: u64,
    length: u64,
}

impl Mapping {
    pub fn new(length: u64, protection: ProtFlags) -> Result<Self, Errno> {
        Self::map(0, length, protection, MapFlags::empty())
    }

    /// Inaccessible pages, aligned to their size. At base zero, the lowest are left out.
    pub fn for_enclave(size: u64, base: Base) -> Result<Self, Error> {
        let none = ProtFlags::empty();
        match base {
            Base::Zero => {
                Self::map(LOWEST_ADDRESS, size - LOWEST_ADDRESS, none, MapFlags::FIXED_NOREPLACE)
            }
            Base::Anywhere => Self::new(2 * size, none).map(|wide| wide.aligned_part(size)),
        }
        .map_err(Error::host("reserve the enclave's addresses"))
    }

    /// Its lowest page is a guard.
    pub fn stack(length: u64) -> Result<Self, Error> {
        let make = || {
            let stack = Self::new(length, ProtFlags::READ | ProtFlags::WRITE)?;
            // SAFETY: the page is part of the new mapping.
            unsafe { mm::mprotect(stack.pointer(), PAGE as usize, MprotectFlags::empty()) }?;
            Ok::<_, Errno>(stack)
        };
        make().map_err(Error::host("make a stack"))
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.length
    }

    pub fn pointer(&self) -> *mut c_void {
        self.start as *mut c_void
    }

    fn map(at: u64, length: u64, protection: ProtFlags, flags: MapFlags) -> Result<Self, Errno> {
        let flags = flags | MapFlags::PRIVATE | MapFlags::NORESERVE;
        // SAFETY: no caller asks to replace a mapping.
        let start = unsafe { mm::mmap_anonymous(at as _, length as usize, protection, flags) }?;
        Ok(Self { start: start as u64, length })
    }

    fn aligned_part(mut self, size: u64) -> Self {
        let start = self.start.next_multiple_of(size);
        drop(Self { start: start + size, length: self.end() - (start + size) });
        self.length = start - self.start;
        Self { start, length: size }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are this mapping's own. It fails only if there are none.
        let _ = unsafe { mm::munmap(self.pointer(), self.length as usize) };
    }
}

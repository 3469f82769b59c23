//! Which pages an enclave has, and what they allow: the processor's EPCM.

use std::ops::Range;

use sgx_isa::SecinfoFlags;

use super::exception::Exception;
use crate::Blueprint;

/// The longest instruction.
const INSTRUCTION: usize = 15;

pub struct Pages {
    bounds: Range<u64>,
    /// In order of their addresses. A TCS allows nothing.
    runs: Vec<(Range<u64>, SecinfoFlags)>,
}

impl Pages {
    /// The pages must stay mapped for as long as this, or anything that it gives, is used.
    pub fn new(base: u64, blueprint: &Blueprint) -> Self {
        let runs = (blueprint.runs.iter())
            .map(|run| (base + run.offset..base + run.offset + run.length, run.flags));
        Self { bounds: base..base + blueprint.size, runs: runs.collect() }
    }

    /// ELRANGE
    pub fn bounds(&self) -> Range<u64> {
        self.bounds.clone()
    }

    /// How many of the `length` bytes at `start` allow `access`, up to the first that does not.
    pub fn extent(&self, start: u64, length: u64, access: SecinfoFlags) -> u64 {
        let mut end = start;
        for (run, flags) in &self.runs[self.runs.partition_point(|(run, _)| run.end <= start)..] {
            if end - start >= length || run.start > end || !flags.contains(access) {
                break;
            }
            end = run.end;
        }
        length.min(end - start)
    }

    /// The code at `address`. Zeros stand for what is not executable.
    pub fn instruction(&self, address: u64) -> [u8; INSTRUCTION] {
        let mut bytes = [0; INSTRUCTION];
        let length = self.extent(address, INSTRUCTION as u64, SecinfoFlags::X) as usize;
        if length > 0 {
            // SAFETY: executable pages are mapped readable.
            unsafe { bytes.as_mut_ptr().copy_from(address as *const u8, length) };
        }
        bytes
    }

    /// Checks a memory operand of ENCLU.
    pub fn operand<const LENGTH: usize>(
        &self,
        address: u64,
        alignment: u64,
        access: SecinfoFlags,
    ) -> Result<Operand<LENGTH>, Exception> {
        if !address.is_multiple_of(alignment) || !self.bounds.contains(&address) {
            Err(Exception::GENERAL_PROTECTION)
        } else if self.extent(address, LENGTH as u64, access) < LENGTH as u64 {
            Err(Exception::page_fault(address, access == SecinfoFlags::W))
        } else {
            Ok(Operand(address as *mut u8))
        }
    }
}

/// Enclave memory that allows the access for which it was checked.
pub struct Operand<const LENGTH: usize>(*mut u8);

impl<const LENGTH: usize> Operand<LENGTH> {
    pub fn read(&self) -> [u8; LENGTH] {
        // SAFETY: it was checked, and no page is writable without being readable.
        unsafe { self.0.cast::<[u8; LENGTH]>().read() }
    }

    pub fn write(&self, bytes: &[u8]) {
        // SAFETY: it was checked.
        unsafe { self.0.copy_from(bytes.as_ptr(), bytes.len().min(LENGTH)) }
    }
}

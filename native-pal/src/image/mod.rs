//! The freestanding runtime of an image, which has no libc: `_start`, `memcpy` and its kin, and
//! guest copies that survive a fault, as with Linux's exception tables.

use core::arch::global_asm;
use core::fmt;

#[cfg(feature = "image")]
global_asm!(include_str!("start.s"), main = sym crate::linux::main);
global_asm!(include_str!("bytes.s"));

#[cfg(feature = "image")]
unsafe extern "C" {
    /// As `memcpy`, but returns whether it faulted.
    pub fn clathra_copy_guest(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Returns what the word held, or a negative number if it faulted.
    pub fn clathra_exchange_guest(word: *mut u32, expected: u32, new: u32) -> i64;
    /// A fault from here up to `clathra_guest_fault` is the guest's, and goes on at that label.
    pub fn clathra_guest_access();
    pub fn clathra_guest_fault();
}

/// Where the image is.
pub fn base() -> u64 {
    unsafe extern "C" {
        fn __ehdr_start();
    }
    let address;
    // SAFETY: it only computes an address, from the instruction pointer and not from a table.
    unsafe {
        core::arch::asm!("lea {}, [rip + {}]", out(reg) address, sym __ehdr_start, options(pure, nomem, nostack, preserves_flags));
    }
    address
}

/// From there to the end of its code.
#[cfg(feature = "image")]
pub fn text() -> core::ops::Range<u64> {
    unsafe extern "C" {
        fn _etext();
    }
    base().._etext as *const () as u64
}

/// A string of fixed capacity, for messages that must not allocate. What does not fit is dropped.
pub struct FixedString {
    bytes: [u8; 512],
    length: usize,
}

impl Default for FixedString {
    fn default() -> Self {
        Self { bytes: [0; _], length: 0 }
    }
}

impl FixedString {
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

impl fmt::Write for FixedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.length..self.length + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.length += text.len();
        Ok(())
    }
}

//! What a program with no libc must bring for itself.

use core::arch::global_asm;

global_asm!(include_str!("start.s"), main = sym crate::linux::main);
global_asm!(include_str!("bytes.s"));

unsafe extern "C" {
    /// As `memcpy`, but returns whether it faulted.
    pub fn clathra_copy_guest(to: *mut u8, from: *const u8, length: usize) -> bool;
    /// Returns what the word held, or a negative number if it faulted.
    pub fn clathra_exchange_guest(word: *mut u32, expected: u32, new: u32) -> i64;
    /// A fault from here up to `clathra_guest_fault` is the guest's, and goes on at that label.
    pub fn clathra_guest_access();
    pub fn clathra_guest_fault();
}

//! The `Memory` trait: copies to and from guest memory, as Linux's `copy_to_user` and
//! `copy_from_user`. The embedder owns that memory, so nothing is mapped.

use std::ops::Range;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use libos_base::abi::memory::Protection;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Advice, Backing, Memory};

use super::host::Host;
use super::scope;

/// The `length` bytes at `address`. Null is the one bad pointer that a caller may pass.
fn guest_pointer(address: u64, length: usize) -> Result<*mut u8> {
    match (address, length) {
        (_, 0) => Ok(ptr::dangling_mut()),
        (0, _) => Err(Errno::FAULT),
        _ if !scope::is_system_call() => Err(Errno::FAULT),
        _ => Ok(ptr::with_exposed_provenance_mut(address as usize)),
    }
}

impl Memory for Host {
    fn guest_range(&self) -> Range<u64> {
        0..0
    }

    fn map(&self, _: Range<u64>, _: Protection, _: bool, _: Backing<'_>) -> Result {
        Err(Errno::NOMEM)
    }

    fn unmap(&self, _: Range<u64>) -> Result {
        Err(Errno::NOMEM)
    }

    fn protect(&self, _: Range<u64>, _: Protection) -> Result {
        Err(Errno::NOMEM)
    }

    fn remap(&self, _: Range<u64>, _: Range<u64>) -> Result {
        Err(Errno::NOMEM)
    }

    fn advise(&self, _: Range<u64>, _: Advice) -> Result {
        Err(Errno::NOMEM)
    }

    fn residency(&self, _: u64, _: &mut [u8]) -> Result {
        Err(Errno::NOMEM)
    }

    unsafe fn read_guest(&self, address: u64, into: &mut [u8]) -> Result {
        // SAFETY: whoever made the system call has vouched for its pointers.
        unsafe { ptr::copy(guest_pointer(address, into.len())?, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    unsafe fn read_guest_text(&self, address: u64, into: &mut [u8]) -> Result {
        let text = guest_pointer(address, into.len())?;
        for (index, byte) in into.iter_mut().enumerate() {
            // SAFETY: whoever made the system call has vouched for the string, up to its end.
            *byte = unsafe { text.add(index).read() };
            if *byte == 0 {
                break;
            }
        }
        Ok(())
    }

    unsafe fn write_guest(&self, address: u64, from: &[u8]) -> Result {
        // SAFETY: whoever made the system call has vouched for its pointers.
        unsafe { ptr::copy(from.as_ptr(), guest_pointer(address, from.len())?, from.len()) };
        Ok(())
    }

    unsafe fn compare_exchange_guest(&self, address: u64, expected: u32, new: u32) -> Result<u32> {
        // SAFETY: whoever made the system call has vouched for the word, which is aligned.
        let word = unsafe { AtomicU32::from_ptr(guest_pointer(address, 4)?.cast()) };
        let (Ok(found) | Err(found)) = word.compare_exchange(expected, new, SeqCst, SeqCst);
        Ok(found)
    }
}

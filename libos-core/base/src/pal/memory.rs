//! The address space of the calling thread.

use core::ops::Range;

use super::Handle;
use crate::abi::Result;
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};

/// What a new mapping shows.
#[derive(Clone, Copy, Debug)]
pub enum Backing<'a> {
    /// Zeros. Unless `reserve` is set, the host promises no memory for them.
    Zeros {
        reserve: bool,
    },
    File {
        handle: &'a Handle,
        offset: u64,
    },
}

/// Something to do to mapped pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// Forget private changes: the pages read as they did when they were mapped.
    Discard,
    /// Free the storage behind a shared mapping, which then reads as zeros.
    Remove,
    /// Write a shared mapping to its file, and wait.
    Sync,
    /// Bring the pages in, as reading them would, or as writing them would.
    Populate { write: bool },
    /// Whether the host should prefer large pages.
    Huge(bool),
    /// Whether the pages are to stay out of swap, once they are in.
    Lock(bool),
}

/// Guest memory. The kernel decides where everything goes; ranges are whole pages.
///
/// # Guest addresses
///
/// The methods that copy are `unsafe`, since a guest may have no address space of its own: under
/// the hosted backend its memory is the embedder's. They take only a *guest address*: one that lies
/// in [`guest_range`](Self::guest_range), or that the calling thread's guest has passed to a system
/// call. No Rust reference points there.
pub trait Memory {
    /// The addresses that a guest may use. Nothing of the kernel's is among them.
    fn guest_range(&self) -> Range<u64>;

    /// Whether a guest faults on a page that it may not use, and has far more addresses than
    /// memory.
    fn is_paged(&self) -> bool {
        true
    }

    /// Replaces whatever is at `range`. A `shared` mapping stays shared across a copy of the
    /// address space, and writes through to its file.
    fn map(
        &self,
        range: Range<u64>,
        protection: Protection,
        shared: bool,
        backing: Backing<'_>,
    ) -> Result;

    fn unmap(&self, range: Range<u64>) -> Result;

    fn protect(&self, range: Range<u64>, protection: Protection) -> Result;

    /// Moves the mapping at `from` to `to`, which may be longer, and may start at the same place.
    fn remap(&self, from: Range<u64>, to: Range<u64>) -> Result;

    fn advise(&self, range: Range<u64>, advice: Advice) -> Result;

    /// Stores a byte for each page from `start` on: 1 if it is in memory, and else 0.
    fn residency(&self, start: u64, pages: &mut [u8]) -> Result;

    /// Copies from the guest. Memory that the guest could not read is `EFAULT`.
    ///
    /// # Safety
    ///
    /// `address` is a [guest address](Self#guest-addresses).
    unsafe fn read_guest(&self, address: u64, into: &mut [u8]) -> Result;

    /// As `read_guest`, but it need copy nothing that follows a zero byte.
    ///
    /// # Safety
    ///
    /// `address` is a [guest address](Self#guest-addresses).
    unsafe fn read_guest_text(&self, address: u64, into: &mut [u8]) -> Result {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.read_guest(address, into) }
    }

    /// Copies to the guest. Memory that the guest could not write is `EFAULT`.
    ///
    /// # Safety
    ///
    /// `address` is a [guest address](Self#guest-addresses).
    unsafe fn write_guest(&self, address: u64, from: &[u8]) -> Result;

    /// Atomically stores `new` in an aligned word if it holds `expected`. Returns what it held.
    ///
    /// # Safety
    ///
    /// `address` is a [guest address](Self#guest-addresses).
    unsafe fn compare_exchange_guest(&self, address: u64, expected: u32, new: u32) -> Result<u32>;

    /// Changes text that is readable and executable, so that no thread runs half of the change.
    ///
    /// A thread that runs into it meanwhile may fault, and is then to try again.
    ///
    /// # Safety
    ///
    /// `address` is a [guest address](Self#guest-addresses).
    unsafe fn write_code(&self, address: u64, code: &[u8]) -> Result {
        let pages = page_down(address)..page_down(address + code.len() as u64 - 1) + PAGE_SIZE;
        self.protect(pages.clone(), Protection::READ_WRITE)?;
        // SAFETY: the caller's promise is passed on.
        let written = unsafe { self.write_guest(address, code) };
        self.protect(pages, Protection::READ_EXEC).and(written)
    }

    /// Called before others hear that a thread is done with the address space. Where shared
    /// mappings are only copies, it makes what was written to them seen.
    fn publish(&self) {}
}

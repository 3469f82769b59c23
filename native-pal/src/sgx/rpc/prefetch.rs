//! Prefetched guest memory, which a child enclave sends along with a system call to save the root a
//! round trip.
//!
//! A prefetch is a snapshot from when the call was made. That is all that the call needs, until
//! it waits, or the kernel itself changes something there.

use alloc::vec::Vec;

use libos_base::abi::memory::PAGE_SIZE;
use libos_base::pal::Span;
use zerocopy::{FromBytes, IntoBytes};

use crate::sgx::guest;

/// How much is shown of what an argument may point to. Strings are read in pieces of this size.
const WINDOW: u64 = 256;
/// How many bytes the root may ask to be shown besides.
pub const MOST_ASKED: u64 = 16 << 10;

/// How much is fetched for a short read, since a call that makes one often makes the next.
const AHEAD: u64 = 2048;

/// Spans, each followed by its bytes.
#[derive(Default)]
pub struct Prefetch(pub Vec<u8>);

impl Prefetch {
    /// For a child enclave: shows the `asked` spans, and whatever `arguments` point to.
    pub fn take(asked: &[u8], arguments: &[u64]) -> Self {
        let asked = asked.chunks(size_of::<Span>()).filter_map(|it| Span::read_from_bytes(it).ok());
        let windows = arguments.iter().map(|&address| Span { address, length: WINDOW });
        let mut all = Vec::new();
        for span in asked.chain(windows).filter(|it| guest::holds(it.address, it.length)) {
            all.extend(span.as_bytes());
            let start = all.len();
            all.resize(start + span.length as usize, 0);
            guest::read(span.address, &mut all[start..]);
        }
        Self(all)
    }

    /// How much to fetch and [`add`](Self::add) for a read, if that is a short one.
    pub fn ahead(address: u64, length: usize) -> Option<usize> {
        Some(AHEAD.min(PAGE_SIZE - address % PAGE_SIZE) as usize).filter(|&ahead| ahead >= length)
    }

    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        if self.0.len() > 2 * MOST_ASKED as usize {
            self.0.clear();
        }
        self.0.extend(Span { address, length: bytes.len() as u64 }.as_bytes());
        self.0.extend(bytes);
    }

    /// The bytes at `address`, if it shows them all.
    pub fn find(&self, address: u64, length: usize) -> Option<&[u8]> {
        let mut rest = &self.0[..];
        loop {
            let (span, following) = Span::read_from_prefix(rest).ok()?;
            let bytes;
            (bytes, rest) = following.split_at(span.length as usize);
            let from_there = bytes.get(address.wrapping_sub(span.address) as usize..);
            if let Some(found) = from_there.and_then(|bytes| bytes.get(..length)) {
                return Some(found);
            }
        }
    }
}

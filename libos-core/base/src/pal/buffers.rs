//! The buffers of a read or a write, in the kernel's memory or a guest's, like Linux's `iov_iter`.

use core::ops::Deref;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// A range of guest memory, laid out as `struct iovec`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    pub length: u64,
}

/// A guest's buffers. They are lent unchecked: a bad one is `EFAULT`.
#[derive(Clone, Copy)]
pub struct GuestSpans<'a>(&'a [Span]);

impl<'a> GuestSpans<'a> {
    /// # Safety
    ///
    /// Each span is a [guest address](super::Memory#guest-addresses) with its length.
    pub unsafe fn new(spans: &'a [Span]) -> Self {
        Self(spans)
    }

    /// At most the first `count` of them.
    pub fn take(self, count: usize) -> Self {
        Self(&self.0[..count.min(self.0.len())])
    }
}

impl Deref for GuestSpans<'_> {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        self.0
    }
}

/// Bytes for the PAL to read.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Kernel(&'a [u8]),
    Guest(GuestSpans<'a>),
}

/// Room for the PAL to fill.
pub enum Output<'a> {
    Kernel(&'a mut [u8]),
    Guest(GuestSpans<'a>),
}

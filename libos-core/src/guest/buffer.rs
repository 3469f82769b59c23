//! The source and the sink of a transfer, like Linux's `iov_iter`.
//!
//! Each is a cursor over kernel memory or over a guest's scattered buffers, so that one `read` or
//! `write` of a file serves `readv`, `sendfile` and the ELF loader alike.

use alloc::vec::Vec;

use smallvec::{SmallVec, smallvec};

use super::Ptr;
use crate::abi::{Errno, Result};
use crate::pal::{GuestSpans, Input, Output, Span};

/// The most that one call transfers, as on Linux.
pub const MAX_TRANSFER: u64 = 0x7fff_f000;
/// `IOV_MAX`
const MAX_SPANS: usize = 1024;

/// What is left of a guest's buffers.
#[derive(Clone)]
struct Spans {
    /// None is empty.
    list: SmallVec<[Span; 2]>,
    next: usize,
    remaining: usize,
}

impl Spans {
    fn new(mut list: SmallVec<[Span; 2]>, limit: u64) -> Self {
        let mut room = limit;
        list.retain(|span| {
            span.length = span.length.min(room);
            room -= span.length;
            span.length != 0
        });
        Self { list, next: 0, remaining: (limit - room) as usize }
    }

    fn single(start: Ptr<u8>, length: usize) -> Self {
        let span = Span { address: start.address(), length: MAX_TRANSFER.min(length as u64) };
        let list = SmallVec::from_buf_and_len([span; 2], usize::from(length != 0));
        Self { list, next: 0, remaining: span.length as usize }
    }

    fn vector(spans: Ptr<Span>, count: usize) -> Result<Self> {
        if count > MAX_SPANS {
            return Err(Errno::INVAL);
        }
        let mut list = smallvec![Span::default(); count];
        spans.read_into(&mut list)?;
        if list.iter().any(|span| span.length > i64::MAX as u64) {
            return Err(Errno::INVAL);
        }
        Ok(Self::new(list, MAX_TRANSFER))
    }

    fn rest(&self) -> &[Span] {
        &self.list[self.next..]
    }

    fn lent(&self) -> GuestSpans<'_> {
        // SAFETY: each was made from a `Ptr`, or read through one.
        unsafe { GuestSpans::new(self.rest()) }
    }

    fn truncate(&mut self, length: usize) {
        if length < self.remaining {
            *self = Self::new(self.rest().into(), length as u64);
        }
    }

    fn advance(&mut self, count: usize) {
        let mut count = count.min(self.remaining) as u64;
        self.remaining -= count as usize;
        while count > 0 {
            let span = &mut self.list[self.next];
            let step = count.min(span.length);
            *span = Span { address: span.address.wrapping_add(step), length: span.length - step };
            self.next += usize::from(span.length == 0);
            count -= step;
        }
    }

    /// Calls `copy` with each piece of the next `length` bytes. A fault after some have been
    /// copied makes a short transfer.
    fn transfer(
        &mut self,
        length: usize,
        mut copy: impl FnMut(Ptr<u8>, core::ops::Range<usize>) -> Result,
    ) -> Result<usize> {
        let mut done = 0;
        while let Some(span) = self.rest().first().filter(|_| done < length) {
            let step = (length - done).min(span.length as usize);
            match copy(Ptr::new(span.address), done..done + step) {
                Err(error) if done == 0 => return Err(error),
                Err(_) => break,
                Ok(()) => self.advance(step),
            }
            done += step;
        }
        Ok(done)
    }
}

/// Bytes that are being written to a file.
#[derive(Clone)]
pub struct Source<'a>(SourceKind<'a>);

#[derive(Clone)]
enum SourceKind<'a> {
    Kernel(&'a [u8]),
    Guest(Spans),
}

impl<'a> From<&'a [u8]> for Source<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(SourceKind::Kernel(bytes))
    }
}

impl Source<'_> {
    pub fn guest(start: Ptr<u8>, length: usize) -> Self {
        Self(SourceKind::Guest(Spans::single(start, length)))
    }

    /// The buffers of a guest's `iovec` array.
    pub fn vector(spans: Ptr<Span>, count: usize) -> Result<Self> {
        Ok(Self(SourceKind::Guest(Spans::vector(spans, count)?)))
    }

    pub fn remaining(&self) -> usize {
        match &self.0 {
            SourceKind::Kernel(bytes) => bytes.len(),
            SourceKind::Guest(spans) => spans.remaining,
        }
    }

    /// Leaves at most `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        match &mut self.0 {
            SourceKind::Kernel(bytes) => *bytes = &bytes[..length.min(bytes.len())],
            SourceKind::Guest(spans) => spans.truncate(length),
        }
    }

    pub fn skip(&mut self, count: usize) {
        match &mut self.0 {
            SourceKind::Kernel(bytes) => *bytes = &bytes[count.min(bytes.len())..],
            SourceKind::Guest(spans) => spans.advance(count),
        }
    }

    /// Takes as many bytes as fit, and returns how many.
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        match &mut self.0 {
            SourceKind::Kernel(bytes) => {
                let count = into.len().min(bytes.len());
                into[..count].copy_from_slice(&bytes[..count]);
                *bytes = &bytes[count..];
                Ok(count)
            }
            SourceKind::Guest(spans) => {
                spans.transfer(into.len(), |start, part| start.read_into(&mut into[part]))
            }
        }
    }

    /// Takes all that remains, up to `limit` bytes, or fails.
    pub fn read_to_vec(&mut self, limit: usize) -> Result<Vec<u8>> {
        let mut bytes = alloc::vec![0; self.remaining().min(limit)];
        if self.read(&mut bytes)? == bytes.len() { Ok(bytes) } else { Err(Errno::FAULT) }
    }

    /// Lets the PAL take bytes with no copy between. `take` returns how many it took.
    pub fn lend(&mut self, take: impl FnOnce(Input<'_>) -> Result<usize>) -> Result<usize> {
        let count = take(match &self.0 {
            SourceKind::Kernel(bytes) => Input::Kernel(bytes),
            SourceKind::Guest(spans) => Input::Guest(spans.lent()),
        })?;
        self.skip(count);
        Ok(count)
    }
}

/// Room for bytes that are being read from a file.
pub struct Sink<'a>(SinkKind<'a>);

enum SinkKind<'a> {
    Kernel(&'a mut [u8]),
    Guest(Spans),
}

impl<'a> From<&'a mut [u8]> for Sink<'a> {
    fn from(room: &'a mut [u8]) -> Self {
        Self(SinkKind::Kernel(room))
    }
}

impl Sink<'_> {
    pub fn guest(start: Ptr<u8>, length: usize) -> Self {
        Self(SinkKind::Guest(Spans::single(start, length)))
    }

    /// The buffers of a guest's `iovec` array.
    pub fn vector(spans: Ptr<Span>, count: usize) -> Result<Self> {
        Ok(Self(SinkKind::Guest(Spans::vector(spans, count)?)))
    }

    pub fn remaining(&self) -> usize {
        match &self.0 {
            SinkKind::Kernel(room) => room.len(),
            SinkKind::Guest(spans) => spans.remaining,
        }
    }

    fn skip(&mut self, count: usize) {
        match &mut self.0 {
            SinkKind::Kernel(room) => {
                let count = count.min(room.len());
                *room = &mut core::mem::take(room)[count..];
            }
            SinkKind::Guest(spans) => spans.advance(count),
        }
    }

    /// Stores as many of `bytes` as fit, and returns how many.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        match &mut self.0 {
            SinkKind::Kernel(room) => {
                let count = bytes.len().min(room.len());
                room[..count].copy_from_slice(&bytes[..count]);
                self.skip(count);
                Ok(count)
            }
            SinkKind::Guest(spans) => {
                spans.transfer(bytes.len(), |start, part| start.write_array(&bytes[part]))
            }
        }
    }

    /// Stores a record that is no use in part. The caller has checked that there is room.
    pub fn write_all(&mut self, bytes: &[u8]) -> Result {
        if self.write(bytes)? == bytes.len() { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// Lets the PAL store bytes with no copy between. `fill` returns how many it stored.
    pub fn lend(&mut self, fill: impl FnOnce(Output<'_>) -> Result<usize>) -> Result<usize> {
        let count = fill(match &mut self.0 {
            SinkKind::Kernel(room) => Output::Kernel(room),
            SinkKind::Guest(spans) => Output::Guest(spans.lent()),
        })?;
        self.skip(count);
        Ok(count)
    }
}

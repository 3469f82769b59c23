//! A ring buffer of bytes, for pipes, stream sockets and terminals.
//!
//! It has no memory until it is written to, and grows as needed. Its owner sets the limit.

use alloc::vec::Vec;
use core::ops::Range;

use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};

const SMALLEST: usize = 256;

#[derive(Default)]
pub struct Ring {
    /// Its length is zero or a power of two.
    storage: Vec<u8>,
    start: usize,
    length: usize,
}

impl Ring {
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Appends at most `limit` bytes, and returns how many.
    pub fn push(&mut self, from: &mut Source<'_>, limit: usize) -> Result<usize> {
        let count = limit.min(from.remaining());
        self.reserve(count)?;
        let parts = self.parts(self.length, count);
        let pushed = transfer(parts, |part| from.read(&mut self.storage[part]))?;
        self.length += pushed;
        Ok(pushed)
    }

    /// Copies out at most `limit` bytes, starting `offset` from the front, and returns how many.
    pub fn peek(&self, into: &mut Sink<'_>, offset: usize, limit: usize) -> Result<usize> {
        let count = limit.min(into.remaining()).min(self.length.saturating_sub(offset));
        transfer(self.parts(offset, count), |part| into.write(&self.storage[part]))
    }

    /// Moves out at most `limit` bytes, and returns how many.
    pub fn pop(&mut self, into: &mut Sink<'_>, limit: usize) -> Result<usize> {
        self.peek(into, 0, limit).inspect(|&count| self.discard(count))
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.parts(0, self.length).map(|part| &self.storage[part]).concat()
    }

    /// Forgets the first `count` bytes.
    pub fn discard(&mut self, count: usize) {
        self.length = self.length.saturating_sub(count);
        // Starting afresh keeps a short exchange on one page.
        self.start = if self.is_empty() { 0 } else { self.wrap(self.start + count) };
    }

    /// Forgets all but the first `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    fn wrap(&self, index: usize) -> usize {
        index & self.storage.len().saturating_sub(1)
    }

    /// Where `count` bytes are stored, starting `offset` from the front.
    fn parts(&self, offset: usize, count: usize) -> [Range<usize>; 2] {
        let start = self.wrap(self.start.wrapping_add(offset));
        let first = count.min(self.storage.len() - start);
        [start..start + first, 0..count - first]
    }

    fn reserve(&mut self, count: usize) -> Result {
        if self.length + count <= self.storage.len() {
            return Ok(());
        }
        let size = (self.length + count).next_power_of_two().max(SMALLEST);
        let mut storage = Vec::new();
        storage.try_reserve_exact(size).map_err(|_| Errno::NOMEM)?;
        for part in self.parts(0, self.length) {
            storage.extend_from_slice(&self.storage[part]);
        }
        storage.resize(size, 0);
        (self.storage, self.start) = (storage, 0);
        Ok(())
    }
}

/// Copies both parts. A fault after some bytes makes a short transfer.
fn transfer(
    [first, second]: [Range<usize>; 2],
    mut copy: impl FnMut(Range<usize>) -> Result<usize>,
) -> Result<usize> {
    let count = copy(first.clone())?;
    if count < first.len() || second.is_empty() {
        return Ok(count);
    }
    Ok(count + copy(second).unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use alloc::collections::VecDeque;
    use alloc::vec;

    use proptest::collection::vec as list;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn bytes_come_out_as_they_went_in(
            steps in list((list(any::<u8>(), 0..400), 0..400usize), 0..40),
        ) {
            let (mut ring, mut model) = (Ring::default(), VecDeque::new());
            for (bytes, wanted) in steps {
                prop_assert_eq!(ring.push(&mut bytes[..].into(), usize::MAX), Ok(bytes.len()));
                model.extend(bytes);
                let mut taken = vec![0; wanted];
                let count = ring.pop(&mut (&mut taken[..]).into(), usize::MAX).unwrap();
                let expected: Vec<u8> = model.drain(..wanted.min(model.len())).collect();
                prop_assert_eq!(&taken[..count], expected);
                prop_assert_eq!(ring.len(), model.len());
            }
        }
    }
}

//! What `splice` needs from a pipe: to read before it knows how much it can pass on, and to know
//! how much it can pass on before it reads.

use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use super::End;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};

/// Whether the front of a pipe is on loan. While it is, nobody else can read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Front {
    #[default]
    Free,
    Lent,
    /// Lent, and a reader has been turned away.
    Missed,
}

/// A copy of the front of a pipe. It is held across no wait.
pub struct Loan<'a> {
    end: &'a End,
    bytes: Vec<u8>,
    used: usize,
}

impl Loan<'_> {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Ends the loan, and takes the first `used` bytes out of the pipe.
    pub fn settle(mut self, used: usize) {
        self.used = used;
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        let mut state = self.end.pipe.state.lock();
        let was_full = state.buffer.is_full();
        state.buffer.discard(self.used);
        let events = Events::READABLE.when(core::mem::take(&mut state.front) == Front::Missed)
            | Events::WRITABLE.when(was_full && !state.buffer.is_full());
        drop(state);
        self.end.pipe.queue.notify(events);
    }
}

impl End {
    pub fn is_same_pipe(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.pipe, &other.pipe)
    }

    /// Lends the first bytes, at most `limit`; or nothing, at the end of the stream.
    pub fn lend(&self, limit: usize) -> Result<Option<Loan<'_>>> {
        let mut bytes = Vec::new();
        let count = self.drain(|state| {
            bytes = vec![0; limit.min(state.buffer.len())];
            let count = state.buffer.peek(&mut bytes.as_mut_slice().into())?;
            state.front = if count > 0 { Front::Lent } else { Front::Free };
            Ok(count)
        })?;
        Ok((count > 0).then(|| Loan { end: self, bytes, used: 0 }))
    }

    /// How much could be written now, or `EAGAIN`.
    pub fn room(&self) -> Result<usize> {
        let state = self.pipe.state.lock();
        match () {
            () if state.readers.open == 0 => Err(Errno::PIPE),
            () if state.buffer.is_full() => Err(Errno::AGAIN),
            () => Ok(state.buffer.room()),
        }
    }

    /// Writes what there was [`room`](Self::room) for, even if another writer has used that since.
    pub fn force(&self, bytes: &[u8]) -> Result<usize> {
        if bytes.is_empty() { Ok(0) } else { self.fill(|buffer| buffer.force(bytes)) }
    }
}

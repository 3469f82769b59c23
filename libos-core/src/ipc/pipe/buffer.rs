//! A pipe's buffer: a stream of bytes, of which some runs may be packets (`O_DIRECT`).

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::ops::Range;

use crate::abi::{Errno, Result};
use crate::guest::{Sink, Source};
use crate::ipc::ring::Ring;

/// The longest write that is never split, and the longest packet.
pub const PIPE_BUF: usize = 4096;

pub struct Buffer {
    bytes: Ring,
    capacity: usize,
    /// How many bytes have ever been taken out. Packets are placed by the same count.
    taken: usize,
    packets: VecDeque<Range<usize>>,
    /// As on Linux a packet takes up a whole page. This is what they leave unused.
    slack: usize,
}

impl Default for Buffer {
    fn default() -> Self {
        let capacity = 16 * PIPE_BUF;
        Self { bytes: Ring::default(), capacity, taken: 0, packets: VecDeque::new(), slack: 0 }
    }
}

impl Buffer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn set_capacity(&mut self, capacity: usize) -> Result {
        if capacity < self.len() + self.slack {
            return Err(Errno::BUSY);
        }
        self.capacity = capacity;
        Ok(())
    }

    pub fn room(&self) -> usize {
        self.capacity.saturating_sub(self.len() + self.slack)
    }

    /// Whether some write would have to wait, although it is short enough to be atomic.
    pub fn is_full(&self) -> bool {
        self.room() < PIPE_BUF
    }

    /// Takes what fits, or `EAGAIN` if that is nothing or would split an atomic write.
    pub fn write(&mut self, from: &mut Source<'_>) -> Result<usize> {
        if self.room() < from.remaining().min(PIPE_BUF) {
            return Err(Errno::AGAIN);
        }
        self.bytes.push(from, self.room())
    }

    /// Takes as many packets as fit, or `EAGAIN` if none does.
    pub fn write_packets(&mut self, from: &mut Source<'_>) -> Result<usize> {
        let mut done = 0;
        while from.remaining() > 0 {
            let start = self.taken + self.len();
            let pushed =
                if self.is_full() { Err(Errno::AGAIN) } else { self.bytes.push(from, PIPE_BUF) };
            let Ok(count) = pushed else { return if done > 0 { Ok(done) } else { pushed } };
            self.packets.push_back(start..start + count);
            self.slack += PIPE_BUF - count;
            done += count;
        }
        Ok(done)
    }

    /// Reads no further than the end of the first packet, whose unread part is lost.
    pub fn read(&mut self, into: &mut Sink<'_>) -> Result<usize> {
        let Some(packet) = self.packets.front() else {
            return self.bytes.pop(into, usize::MAX).inspect(|count| self.taken += count);
        };
        let (start, end) = (packet.start.saturating_sub(self.taken), packet.end - self.taken);
        let count = self.bytes.peek(into, 0, end)?;
        self.discard(if count > start { end } else { count });
        Ok(count)
    }

    /// Appends `bytes`, whatever the capacity.
    pub fn force(&mut self, bytes: &[u8]) -> Result<usize> {
        self.bytes.push(&mut bytes.into(), usize::MAX)
    }

    pub fn peek(&self, into: &mut Sink<'_>) -> Result<usize> {
        self.bytes.peek(into, 0, usize::MAX)
    }

    /// All that it holds, in runs. Each says whether it is a packet.
    pub fn runs(&self) -> Vec<(Vec<u8>, bool)> {
        let (bytes, mut runs, mut next) = (self.bytes.to_vec(), Vec::new(), 0);
        for packet in &self.packets {
            let (start, end) = (packet.start.saturating_sub(self.taken), packet.end - self.taken);
            runs.extend([(bytes[next..start].into(), false), (bytes[start..end].into(), true)]);
            next = end;
        }
        runs.push((bytes[next..].into(), false));
        runs
    }

    pub fn discard(&mut self, count: usize) {
        self.bytes.discard(count);
        self.taken += count;
        while let Some(packet) = self.packets.pop_front_if(|packet| packet.end <= self.taken) {
            self.slack -= PIPE_BUF - packet.len();
        }
    }
}

//! A page cache for mapping a file whose bytes the host must not supply. It is a memory object as
//! long as the file, into which the kernel copies each range before a guest can see it.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use crate::abi::Result;
use crate::pal::{Handle, host_io};

/// How much is copied at a time.
pub const CHUNK: usize = 128 << 10;

/// Keeps a memory object and a file alike, for as long as any of it is mapped.
pub trait Pager: Send + Sync {
    /// Called before these whole pages of the file are mapped.
    fn fill(&self, range: Range<u64>) -> Result;

    /// Called before a shared mapping can change the object.
    fn expect_writes(&self) {}

    /// Makes durable what has been written through a mapping.
    fn sync(&self) -> Result {
        Ok(())
    }
}

pub struct PageCache {
    pub memory: Arc<Handle>,
    /// The ends of the ranges that have been copied in, by their starts. No two touch.
    filled: BTreeMap<u64, u64>,
}

impl PageCache {
    pub fn new(size: u64) -> Result<Self> {
        let memory = host_io().create_memory()?;
        host_io().set_length(&memory, size)?;
        Ok(Self { memory: Arc::new(memory), filled: BTreeMap::new() })
    }

    /// Calls `copy` for each part of `range` that has not been copied in.
    pub fn fill(
        &mut self,
        range: Range<u64>,
        mut copy: impl FnMut(&Handle, Range<u64>) -> Result,
    ) -> Result {
        let mut next = range.start;
        for part in self.filled(range.clone()).into_iter().chain(Some(range.end..range.end)) {
            if next < part.start {
                copy(&self.memory, next..part.start)?;
                self.mark(next..part.start);
            }
            next = part.end;
        }
        Ok(())
    }

    /// The parts of `range` that have been copied in, in order.
    pub fn filled(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let earlier = self.filled.range(..range.end).rev();
        let parts = earlier.map(|(&start, &end)| start.max(range.start)..end.min(range.end));
        let mut parts: Vec<_> = parts.take_while(|part| !part.is_empty()).collect();
        parts.reverse();
        parts
    }

    fn mark(&mut self, gap: Range<u64>) {
        let end = self.filled.remove(&gap.end).unwrap_or(gap.end);
        let before = self.filled.range(..gap.start).next_back();
        let start = before.filter(|(_, end)| **end == gap.start).map_or(gap.start, |it| *it.0);
        self.filled.insert(start, end);
    }
}

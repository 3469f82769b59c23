//! An interval set of addresses.

use std::collections::BTreeMap;
use std::ops::Range;

/// The end of each range, by its start. No two touch.
#[derive(Default)]
pub struct Ranges(BTreeMap<u64, u64>);

impl Ranges {
    pub fn insert(&mut self, Range { mut start, mut end }: Range<u64>) {
        self.remove(start..end);
        if let Some((&before, _)) = self.0.range(..start).next_back().filter(|r| *r.1 == start) {
            start = before;
        }
        end = self.0.remove(&end).unwrap_or(end);
        self.0.insert(start, end);
    }

    pub fn remove(&mut self, range: Range<u64>) {
        while let Some(Range { start, end }) = self.last_overlap(&range) {
            self.0.remove(&start);
            if start < range.start {
                self.0.insert(start, range.start);
            }
            if range.end < end {
                self.0.insert(range.end, end);
            }
        }
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.last_overlap(range).is_some()
    }

    pub fn contains(&self, range: &Range<u64>) -> bool {
        self.last_overlap(range).is_some_and(|it| it.start <= range.start && range.end <= it.end)
    }

    /// The lowest start of `len` addresses in a row.
    pub fn first_fit(&self, len: u64) -> Option<u64> {
        self.0.iter().find(|&(start, end)| end - start >= len).map(|(&start, _)| start)
    }

    fn last_overlap(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let (&start, &end) = self.0.range(..range.end).next_back()?;
        (range.start < end && !range.is_empty()).then_some(start..end)
    }
}

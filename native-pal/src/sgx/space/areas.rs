//! Which pages a guest has been given, and what they show, as plain bookkeeping.

use alloc::collections::{BTreeMap, BTreeSet};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use libos_base::abi::memory::Protection;

use super::rmap::Window;
use crate::sgx::handles::Object;

/// A run of pages that are alike.
#[derive(Clone)]
pub struct Area {
    pub end: u64,
    /// Only the kernel heeds it.
    pub protection: Protection,
    /// Whether its pages have been given their contents, which waits until they may be used.
    pub filled: bool,
    pub view: Option<View>,
}

/// The object that an area shows.
#[derive(Clone)]
pub struct View {
    pub object: Arc<Object>,
    /// What to add to an address, with wrapping, for its offset in the object.
    pub shift: u64,
    pub sharing: Option<Sharing>,
}

#[derive(Clone, Copy)]
pub struct Sharing {
    /// Whether the guest has ever been allowed to write.
    pub writable: bool,
    /// The version of the object that the pages were last brought up to.
    pub seen: u64,
}

impl View {
    pub fn window(&self, pages: Range<u64>, protection: Protection) -> Window {
        let (history, is_host_file) = (self.object.history(), self.object.name().is_ok());
        Window { history, is_host_file, pages, shift: self.shift, protection }
    }
}

impl Area {
    pub fn sharing(&self) -> Option<Sharing> {
        self.view.as_ref()?.sharing
    }
}

#[derive(Clone, Default)]
pub struct Areas {
    by_start: BTreeMap<u64, Area>,
    /// The starts of those that are shared.
    shared: BTreeSet<u64>,
}

impl Areas {
    pub fn iter(&self) -> impl Iterator<Item = (u64, &Area)> {
        self.by_start.iter().map(|(&start, area)| (start, area))
    }

    pub fn shared(&self) -> impl Iterator<Item = (Range<u64>, &Area)> {
        let areas = self.shared.iter().map(|start| (*start, &self.by_start[start]));
        areas.map(|(start, area)| (start..area.end, area))
    }

    pub fn has_shared(&self) -> bool {
        !self.shared.is_empty()
    }

    pub fn find(&self, address: u64) -> Option<(u64, &Area)> {
        let (&start, area) = self.by_start.range(..=address).next_back()?;
        (address < area.end).then_some((start, area))
    }

    /// Each area that `range` touches, with the part of it that is in `range`.
    pub fn touching(&mut self, range: Range<u64>) -> impl Iterator<Item = (Range<u64>, &mut Area)> {
        let first = self.find(range.start).map_or(range.start, |(start, _)| start);
        let areas = self.by_start.range_mut(first..range.end.max(first));
        areas.map(move |(&start, area)| (start.max(range.start)..area.end.min(range.end), area))
    }

    /// How many of the `length` bytes at `address` come before the first that is out of bounds.
    pub fn reach(&self, address: u64, length: u64, writing: bool) -> u64 {
        let allows = |area: &Area| match writing {
            true => area.protection.contains(Protection::WRITE),
            false => !area.protection.is_empty(),
        };
        let (mut next, end) = (address, address.saturating_add(length));
        while next < end
            && let Some((_, area)) = self.find(next).filter(|(_, area)| area.filled && allows(area))
        {
            next = area.end;
        }
        next.min(end) - address
    }

    /// Nothing is there yet.
    pub fn insert(&mut self, start: u64, area: Area) {
        if area.sharing().is_some() {
            self.shared.insert(start);
        }
        self.by_start.insert(start, area);
    }

    /// Makes each area lie wholly inside `range`, or wholly outside.
    pub fn isolate(&mut self, range: Range<u64>) {
        for at in [range.start, range.end] {
            let before = self.by_start.range_mut(..at).next_back();
            if let Some((_, area)) = before.filter(|(_, area)| at < area.end) {
                let rest = area.clone();
                area.end = at;
                self.insert(at, rest);
            }
        }
    }

    pub fn remove(&mut self, range: Range<u64>) -> Vec<(u64, Area)> {
        self.isolate(range.clone());
        self.shared.extract_if(range.clone(), |_| true).for_each(drop);
        self.by_start.extract_if(range, |_, _| true).collect()
    }
}

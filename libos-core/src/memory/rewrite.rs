//! Binary rewriting: turning the system call sites of one address space into jumps.
//!
//! Only a site that has trapped is known to be code, so only such a site is rewritten; and only in
//! a file's private, read-only text, never in what a guest writes or shares. The PAL knows the
//! instructions. This module finds room for the stubs, and makes the change.
//!
//! A thread that faults on text while it is being changed waits for the map's lock, and tries
//! again.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use super::{AddressSpace, Map, VmFlags, Vma};
use crate::abi::Result;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::fs::File;
use crate::guest::Ptr;
use crate::pal::{Backing, Rewrite, STUB_SIZE, machine};
use crate::process::Task;

/// The room for the stubs of one text.
pub const STUB_AREA: u64 = 32 << 10;
const SLOTS: usize = STUB_AREA as usize / STUB_SIZE;

/// Stubs go this far below their text: out of the way of the holes that a guest makes among its
/// libraries and expects to stay empty, yet well within reach of a jump.
const STUB_DISTANCE: u64 = 64 << 20;
const STUB_REACH: u64 = 1 << 30;

/// A rewrite costs as much as several traps, and many sites are used only once.
const TRAPS_BEFORE_REWRITE: u8 = 3;

/// How much code around a site the PAL is shown.
const WINDOW: u64 = 64;

/// The rewrites that use one stub area.
#[derive(Clone, Default)]
pub struct Slots {
    taken: [u64; SLOTS / 64],
    /// Each with its distance from the area.
    replaced: Vec<(i64, Patch)>,
}

/// A jump, and what it has replaced.
#[derive(Clone, Copy)]
pub struct Patch {
    pub jump: [u8; 5],
    pub original: [u8; 5],
}

impl Slots {
    /// Plans a rewrite of `text[at]`, for an area that starts `area` bytes after that instruction.
    pub fn plan(&mut self, text: &[u8], at: usize, area: i64) -> Option<Rewrite> {
        let free = (0..SLOTS).filter(|slot| self.taken[slot / 64] >> (slot % 64) & 1 == 0);
        let rewrite =
            machine().rewrite(text, at, &mut free.map(|slot| area + (slot * STUB_SIZE) as i64))?;
        let original = *text.get(at.checked_add_signed(rewrite.offset.into())?..)?.first_chunk()?;
        self.replaced
            .push((i64::from(rewrite.offset) - area, Patch { jump: rewrite.jump, original }));
        let slot = (rewrite.distance - area) as usize / STUB_SIZE;
        self.taken[slot / 64] |= 1 << (slot % 64);
        Some(rewrite)
    }
}

#[derive(Clone)]
struct StubArea {
    start: u64,
    text: Range<u64>,
    slots: Arc<Slots>,
}

#[derive(Clone, Default)]
pub struct Sites {
    areas: Vec<StubArea>,
    /// How often each site that is still as it was has trapped.
    traps: BTreeMap<u64, u8>,
}

impl Sites {
    /// Each patch that has been made, with its address. Its text may have been replaced since.
    pub fn patches(&self) -> impl Iterator<Item = (u64, Patch)> {
        self.areas.iter().flat_map(|StubArea { start, slots, .. }| {
            slots.replaced.iter().map(|&(distance, it)| (start.wrapping_add_signed(distance), it))
        })
    }
}

impl AddressSpace {
    /// Notes that the `syscall` instruction at `site` has trapped, and rewrites it if that pays.
    pub fn trapped(&self, task: &Task, site: u64) {
        let mut map = self.map.lock();
        let Some((start, vma)) = map.vmas.find(site) else { return };
        let Some(object) = vma.object.as_ref().filter(|_| is_text(vma)) else { return };
        let (id, offset, text) = (object.id, vma.offset + (site - start), start..vma.end);
        let traps = map.sites.traps.entry(site).or_default();
        *traps = traps.saturating_add(1);
        let traps = *traps;
        if traps <= TRAPS_BEFORE_REWRITE {
            task.kernel.text_cache.trapped(id, offset);
        }
        if traps == TRAPS_BEFORE_REWRITE && map.rewrite(site, text).is_some() {
            map.sites.traps.remove(&site);
        }
    }
}

fn is_text(vma: &Vma) -> bool {
    vma.protection == Protection::READ_EXEC && !vma.is_shared()
}

impl Map {
    fn rewrite(&mut self, site: u64, text: Range<u64>) -> Option<()> {
        let window = (site - WINDOW).max(text.start)..(site + WINDOW).min(text.end);
        let mut code = [0; 2 * WINDOW as usize];
        let code = &mut code[..(window.end - window.start) as usize];
        Ptr::new(window.start).read_into(code).ok()?;

        if !self.sites.areas.iter().any(|area| area.text.contains(&site)) {
            let start = self.room_for_stubs(&text)?;
            let backing = Backing::Zeros { reserve: false };
            self.add_stubs(StubArea { start, text, slots: Arc::default() }, backing).ok()?;
        }
        let area = self.sites.areas.iter_mut().find(|area| area.text.contains(&site))?;
        let at = (site - window.start) as usize;
        let rewrite =
            Arc::make_mut(&mut area.slots).plan(code, at, area.start as i64 - site as i64)?;
        Ptr::new(site.wrapping_add_signed(rewrite.distance)).write_code(&rewrite.stub).ok()?;
        Ptr::new(site.wrapping_add_signed(rewrite.offset.into())).write_code(&rewrite.jump).ok()
    }

    fn room_for_stubs(&self, text: &Range<u64>) -> Option<u64> {
        let floor = text.end.saturating_sub(STUB_REACH).max(machine().guest_range().start);
        let below = |ceiling| self.vmas.find_free(floor..ceiling, STUB_AREA, PAGE_SIZE);
        below(text.start.saturating_sub(STUB_DISTANCE)).or_else(|| below(text.start))
    }

    fn add_stubs(&mut self, area: StubArea, backing: Backing<'_>) -> Result {
        let (end, protection) = (area.start + STUB_AREA, Protection::READ_EXEC);
        machine().map(area.start..end, protection, false, backing)?;
        let vma = Vma { end, protection, vm_flags: VmFlags::STUBS, object: None, offset: 0 };
        self.vmas.insert(area.start, vma);
        self.sites.areas.push(area);
        Ok(())
    }

    /// Maps, at `text`, a copy of the file's text with its known sites rewritten, if there is one.
    pub(super) fn map_rewritten(
        &mut self,
        task: &Task,
        file: &File,
        text: Range<u64>,
        offset: u64,
    ) -> bool {
        let extent = offset..offset + (text.end - text.start);
        let distance = || Some(text.start - self.room_for_stubs(&text)?);
        let Some(copy) = task.kernel.text_cache.rewritten(task, file, extent, distance) else {
            return false;
        };
        let Some(start) = text.start.checked_sub(copy.distance) else { return false };
        let backing = |offset| Backing::File { handle: &copy.memory, offset };
        start >= machine().guest_range().start
            && self.vmas.is_free(start..start + STUB_AREA)
            && self
                .add_stubs(
                    StubArea { start, text: text.clone(), slots: copy.slots.clone() },
                    backing(0),
                )
                .is_ok()
            && machine().map(text, Protection::READ_EXEC, false, backing(STUB_AREA)).is_ok()
    }

    /// Puts back what was rewritten in `range`, which is about to move out of reach of its stubs.
    pub(super) fn restore_sites(&mut self, range: Range<u64>, protection: Protection) -> Result {
        for StubArea { start, slots, .. } in &mut self.sites.areas {
            let place = |distance| start.wrapping_add_signed(distance);
            let is_inside = |(distance, _): &(i64, _)| range.contains(&place(*distance));
            if slots.replaced.iter().any(is_inside) {
                let dead = Arc::make_mut(slots).replaced.extract_if(.., |it| is_inside(it));
                for (distance, Patch { original, .. }) in dead {
                    Ptr::new(place(distance)).write_code(&original)?;
                }
                machine().protect(range.clone(), protection)?;
            }
        }
        Ok(())
    }

    /// Unmaps the stubs of any text that lies wholly in `range`, which is about to go.
    pub(super) fn release_stubs(&mut self, range: Range<u64>) {
        self.sites.traps.extract_if(range.clone(), |_, _| true).for_each(drop);
        let dead =
            |area: &mut StubArea| range.start <= area.text.start && area.text.end <= range.end;
        for StubArea { start, .. } in self.sites.areas.extract_if(.., dead) {
            if machine().unmap(start..start + STUB_AREA).is_ok() {
                self.vmas.remove(start..start + STUB_AREA);
            }
        }
    }
}

//! An address space in a checkpoint: its map, and the pages that differ from what was mapped.
//!
//! Shared memory comes back as a tmpfs file with no name, which is what it is on Linux. Rewritten
//! call sites come back as they were, and are found again when they trap.

mod pages;

use alloc::format;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

use serde::{Deserialize, Serialize};

use self::pages::Scan;
use super::mapping::open_for_mapping;
use super::{AddressSpace, MAX_REGIONS, Map, Marks};
use crate::abi::Result;
use crate::abi::fs::OpenFlags;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::checkpoint::{
    Attempt, Blame, Index, Loader, Reader, Saver, Stretch, at, quoted, require,
};
use crate::event::saved::Completions;
use crate::exec::SavedFormat;
use crate::fs::saved::{Contents, is_blank};
use crate::fs::{Busy, Use};
use crate::pal::{Advice, Backing, Handle, machine};
use crate::process::Thread;

/// From this length on, asking for pages together is quicker than a fault for each.
const WORTH_POPULATING: u64 = 8 * PAGE_SIZE;

#[derive(Serialize, Deserialize)]
pub struct Space {
    regions: Vec<Region>,
    heap: Range<u64>,
    ceiling: u64,
    stack_top: u64,
    lock_future: bool,
    program: Program,
    completions: Vec<(u64, Completions)>,
}

#[derive(Serialize, Deserialize)]
struct Region {
    range: Range<u64>,
    protection: u32,
    marks: u16,
    /// With the offset in it.
    object: Option<(Index, u64)>,
    pages: Vec<Stretch>,
}

#[derive(Serialize, Deserialize)]
pub struct Object {
    place: Index,
    is_shared: bool,
    may_write: bool,
}

#[derive(Serialize, Deserialize)]
struct Program {
    executable: Option<Index>,
    arguments: Vec<u8>,
    environment: Vec<u8>,
    argument_range: Range<u64>,
    environment_range: Range<u64>,
    auxiliary: Vec<u64>,
    stack_start: u64,
    format: SavedFormat,
    uses_barriers: bool,
}

impl Space {
    /// `thread` runs in `space`.
    pub fn save(saver: &mut Saver<'_>, space: &AddressSpace, thread: &Thread) -> Attempt<Self> {
        let Map { regions, heap, ceiling, stack_top, lock_future, sites, .. } =
            space.map.lock().clone();
        let patches: Vec<_> = sites.patches().collect();
        let (task, only_resident, patches) = (saver.task, !saver.may_swap, &patches[..]);
        let own = regions.iter().filter(|(_, region)| !region.marks.contains(Marks::STUBS));
        let regions = own.map(|(start, region)| {
            let scan = Scan { task, thread, protection: region.protection, only_resident, patches };
            Region::save(saver, start, region, scan)
        });
        let regions = regions.collect::<Attempt<_>>()?;
        let program = space.program.lock().clone();
        let completions = space.completions.lock();
        let completions = completions.iter().map(|(&id, it)| (id, Completions::save(it))).collect();
        let program = Program::save(saver, program)?;
        Ok(Self { regions, heap, ceiling, stack_top, lock_future, program, completions })
    }
}

impl Region {
    fn save(
        saver: &mut Saver<'_>,
        start: u64,
        region: &super::Region,
        scan: Scan<'_>,
    ) -> Attempt<Self> {
        let (range, mut pages) = (start..region.end, Vec::new());
        let extent = region.offset..region.offset + (region.end - start);
        let dentry = region.object.as_ref().and_then(|object| object.dentry.as_ref());
        let file = dentry.and_then(|dentry| Contents::of(saver.task, &dentry.inode));
        let file = file.filter(|file| dentry.is_none_or(|it| !file.is_replaced(it)));
        // The pages of a file that cannot be read again are all that there is of it.
        let is_lost = dentry.is_some() && file.is_none();
        let scan = Scan { only_resident: scan.only_resident && !is_lost, ..scan };

        let place = match (&region.object, dentry.zip(file.as_ref())) {
            (Some(object), Some(file)) => {
                let writes = region.is_shared().then_some(object.may_write);
                Some(saver.mapped_place(file, extent, writes)?)
            }
            (Some(object), None) if region.is_shared() => {
                if let Some(dentry) = dentry.filter(|_| object.may_write) {
                    saver.check_no_store_is_lost(dentry)?;
                }
                Some(saver.shared_memory(object.id, extent, |store| {
                    scan.pages(range.clone(), |at, page| store(at - start + region.offset, page))
                })?)
            }
            _ => None,
        };
        let mut marks = region.marks;
        let is_wiped = is_wiped(marks, saver.migrated.is_some());
        if !is_wiped && (region.may_differ() || (is_lost && !region.is_shared())) {
            let mut original = [0; PAGE_SIZE as usize];
            scan.pages(range.clone(), |at, page| {
                let is_same = match &file {
                    Some(file) => file
                        .read(at - start + region.offset, &mut original)
                        .map(|_| original == page)?,
                    None => is_blank(page),
                };
                if is_same { Ok(()) } else { saver.output.store(at, page, &mut pages) }
            })
            .blame(|| "cannot save a process's memory".into())?;
            marks.set(Marks::WRITTEN, !region.protection.contains(Protection::WRITE));
        }
        let object = region.object.as_ref().zip(place).map(|(object, place)| {
            let record =
                Object { place, is_shared: region.is_shared(), may_write: object.may_write };
            saver.once(object, |it| &mut it.objects, |_| Ok(record)).map(|it| (it, region.offset))
        });
        let (protection, marks) = (region.protection.bits(), marks.bits());
        Ok(Self { range, protection, marks, object: object.transpose()?, pages })
    }

    fn restore(&self, objects: &[Mapped], is_split: bool) -> Result<Piece> {
        let Range { start, end } = self.range;
        let (protection, marks) = (
            Protection::from_bits_truncate(self.protection),
            Marks::from_bits_truncate(self.marks),
        );
        let (object, offset) = self.object.unzip();
        let (object, offset) = (object.map(|it| at(objects, it)).transpose()?, offset.unwrap_or(0));
        require(start < end && end <= machine().guest_range().end && offset < 1 << 62)?;
        require([start, end, offset].iter().all(|it| it.is_multiple_of(PAGE_SIZE)))?;
        require(
            !marks.contains(Marks::STUBS) && (object.is_some() || !marks.contains(Marks::SHARED)),
        )?;
        let is_inside =
            |it: &Stretch| (start..end).contains(&it.place) && it.length <= end - it.place;
        require(self.pages.iter().all(is_inside))?;

        let (object, handle) = object.cloned().unzip();
        let region = super::Region { end, protection, marks, object, offset };
        if let Some(pager) = region.pager() {
            pager.fill(offset..offset + (end - start))?;
        }
        if protection.contains(Protection::WRITE) {
            region.expect_writes();
        }
        // An image of version 1 has such pages.
        let pages = if is_wiped(marks, is_split) { Vec::new() } else { self.pages.clone() };
        Ok(Piece { start, region, handle: handle.flatten(), pages })
    }
}

/// A restored process may be one of several copies, as a child of `fork` is. One that has only moved
/// to another sandbox is not.
fn is_wiped(marks: Marks, is_split: bool) -> bool {
    marks.contains(Marks::WIPE_ON_FORK) && !is_split
}

/// An object, and what the host is to map for it.
type Mapped = (Arc<super::Object>, Option<Arc<Handle>>);

impl Object {
    fn restore(&self, loader: &Loader<'_>) -> Attempt<Mapped> {
        let writes = self.is_shared && self.may_write;
        let file =
            loader.open(self.place, if writes { OpenFlags::RDWR } else { OpenFlags::RDONLY })?;
        let opened = open_for_mapping(loader.task, &file, Protection::READ, self.is_shared);
        let (object, handle) =
            opened.blame(|| format!("cannot map {}", quoted(&file.dentry.path_to(b""))))?;
        Ok((Arc::new(object), handle))
    }
}

impl Program {
    fn save(saver: &mut Saver<'_>, program: super::Program) -> Attempt<Self> {
        let format = SavedFormat::save(saver, &program.format);
        Ok(Self {
            executable: program.executable.map(|dentry| saver.place(&dentry)).transpose()?,
            arguments: program.arguments.to_vec(),
            environment: program.environment.to_vec(),
            argument_range: program.argument_range,
            environment_range: program.environment_range,
            auxiliary: program.auxiliary.to_vec(),
            stack_start: program.stack_start,
            format,
            uses_barriers: program.uses_barriers,
        })
    }

    fn restore(&self, loader: &Loader<'_>) -> Result<super::Program> {
        let is_sound =
            |it: &Range<u64>| it.start <= it.end && it.end <= machine().guest_range().end;
        require(is_sound(&self.argument_range) && is_sound(&self.environment_range))?;
        let executable = self.executable.and_then(|place| loader.place(place).ok());
        let running = executable.as_ref().and_then(|it| Busy::claim(it, Use::Running).ok());
        let format = self.format.restore(loader);
        Ok(super::Program {
            executable,
            arguments: self.arguments[..].into(),
            environment: self.environment[..].into(),
            argument_range: self.argument_range.clone(),
            environment_range: self.environment_range.clone(),
            auxiliary: self.auxiliary[..].into(),
            stack_start: self.stack_start,
            format,
            _running: running.map(Arc::new),
            uses_barriers: self.uses_barriers,
        })
    }
}

/// Fills in the maps of `spaces`, and returns what the host has yet to do for each.
pub fn restore(loader: &Loader<'_>, spaces: &[Arc<AddressSpace>]) -> Attempt<Vec<Layout>> {
    let objects = loader.snapshot.objects.iter().map(|object| object.restore(loader));
    let objects = objects.collect::<Attempt<Vec<_>>>()?;
    let restore = |(saved, space): (&Space, &Arc<AddressSpace>)| {
        let &Space { ceiling, stack_top, lock_future, .. } = saved;
        let top = machine().guest_range().end;
        require(saved.heap.end <= top && [ceiling, stack_top, top].is_sorted())?;
        require(saved.regions.len() <= 2 * MAX_REGIONS)?;
        let pieces = saved.regions.iter().map(|region| region.restore(&objects, loader.is_split));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let (heap, frontier, bottom) = (saved.heap.clone(), ceiling, ceiling);
        let mut map =
            Map { heap, ceiling, frontier, bottom, stack_top, lock_future, ..Map::default() };
        for Piece { start, region, .. } in &pieces {
            require(map.regions.is_free(*start..region.end))?;
            map.regions.insert(*start, region.clone());
        }
        *space.map.lock() = map;
        *space.program.lock() = saved.program.restore(loader)?;
        let completions = saved.completions.iter().map(|(id, it)| (*id, it.restore()));
        *space.completions.lock() = completions.collect();
        Ok(Layout(pieces))
    };
    loader.snapshot.spaces.iter().zip(spaces).map(restore).collect()
}

/// The host's side of an address space.
pub struct Layout(Vec<Piece>);

struct Piece {
    start: u64,
    region: super::Region,
    handle: Option<Arc<Handle>>,
    pages: Vec<Stretch>,
}

impl Layout {
    /// Makes it in the calling thread's address space, which is empty.
    pub fn load(self, image: &Reader) -> Result {
        for Piece { start, region, handle, pages } in self.0 {
            let backing = match &handle {
                Some(handle) => Backing::File { handle, offset: region.offset },
                None => Backing::Zeros { reserve: false },
            };
            let at_first =
                if pages.is_empty() { region.protection } else { Protection::READ_WRITE };
            machine().map(start..region.end, at_first, region.is_shared(), backing)?;
            for stretch in pages {
                if stretch.length >= WORTH_POPULATING {
                    let range = stretch.place..stretch.place + stretch.length;
                    machine().advise(range, Advice::Populate { write: true })?;
                }
                image.load(stretch)?;
            }
            if at_first != region.protection {
                machine().protect(start..region.end, region.protection)?;
            }
        }
        Ok(())
    }
}

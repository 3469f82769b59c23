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
use super::mmap::open_for_mapping;
use super::{AddressSpace, MAX_VMAS, Map, VmFlags};
use crate::abi::Result;
use crate::abi::fs::OpenFlags;
use crate::abi::memory::{PAGE_SIZE, Protection};
use crate::checkpoint::{
    CheckpointResult, ErrorContext, Index, Loader, Reader, Saver, StoredRange, at, quoted, require,
};
use crate::event::saved::AioContext;
use crate::exec::SavedFormat;
use crate::fs::saved::{Contents, is_blank};
use crate::fs::{Use, WriteCountGuard};
use crate::pal::{Advice, Backing, Handle, machine};
use crate::process::Thread;

/// From this length on, asking for pages together is quicker than a fault for each.
const WORTH_POPULATING: u64 = 8 * PAGE_SIZE;

#[derive(Serialize, Deserialize)]
pub struct Space {
    vmas: Vec<Vma>,
    heap: Range<u64>,
    ceiling: u64,
    stack_top: u64,
    lock_future: bool,
    program: Program,
    aio_contexts: Vec<(u64, AioContext)>,
}

#[derive(Serialize, Deserialize)]
struct Vma {
    range: Range<u64>,
    protection: u32,
    vm_flags: u16,
    /// With the offset in it.
    object: Option<(Index, u64)>,
    pages: Vec<StoredRange>,
}

#[derive(Serialize, Deserialize)]
pub struct Object {
    dentry_index: Index,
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
    pub fn save(
        saver: &mut Saver<'_>,
        space: &AddressSpace,
        thread: &Thread,
    ) -> CheckpointResult<Self> {
        let Map { vmas, heap, ceiling, stack_top, lock_future, sites, .. } =
            space.map.lock().clone();
        let patches: Vec<_> = sites.patches().collect();
        let (task, only_resident, patches) = (saver.task, !saver.may_swap, &patches[..]);
        let own = vmas.iter().filter(|(_, vma)| !vma.vm_flags.contains(VmFlags::STUBS));
        let vmas = own.map(|(start, vma)| {
            let scan = Scan { task, thread, protection: vma.protection, only_resident, patches };
            Vma::save(saver, start, vma, scan)
        });
        let vmas = vmas.collect::<CheckpointResult<_>>()?;
        let program = space.program.lock().clone();
        let aio_contexts = space.aio_contexts.lock();
        let aio_contexts =
            aio_contexts.iter().map(|(&id, it)| (id, AioContext::save(it))).collect();
        let program = Program::save(saver, program)?;
        Ok(Self { vmas, heap, ceiling, stack_top, lock_future, program, aio_contexts })
    }
}

impl Vma {
    fn save(
        saver: &mut Saver<'_>,
        start: u64,
        vma: &super::Vma,
        scan: Scan<'_>,
    ) -> CheckpointResult<Self> {
        let (range, mut pages) = (start..vma.end, Vec::new());
        let extent = vma.offset..vma.offset + (vma.end - start);
        let dentry = vma.object.as_ref().and_then(|object| object.dentry.as_ref());
        let file = dentry.and_then(|dentry| Contents::of(saver.task, &dentry.inode));
        let file = file.filter(|file| dentry.is_none_or(|it| !file.is_replaced(it)));
        // The pages of a file that cannot be read again are all that there is of it.
        let is_lost = dentry.is_some() && file.is_none();
        let scan = Scan { only_resident: scan.only_resident && !is_lost, ..scan };

        let dentry_index = match (&vma.object, dentry.zip(file.as_ref())) {
            (Some(object), Some(file)) => {
                let writes = vma.is_shared().then_some(object.may_write);
                Some(saver.mapped_dentry(file, extent, writes)?)
            }
            (Some(object), None) if vma.is_shared() => {
                if let Some(dentry) = dentry.filter(|_| object.may_write) {
                    saver.check_no_store_is_lost(dentry)?;
                }
                Some(saver.shared_memory(object.id, extent, |store| {
                    scan.pages(range.clone(), |at, page| store(at - start + vma.offset, page))
                })?)
            }
            _ => None,
        };
        let mut vm_flags = vma.vm_flags;
        let is_wiped = is_wiped(vm_flags, saver.migrated.is_some());
        if !is_wiped && (vma.may_differ() || (is_lost && !vma.is_shared())) {
            let mut original = [0; PAGE_SIZE as usize];
            scan.pages(range.clone(), |at, page| {
                let is_same = match &file {
                    Some(file) => file
                        .read(at - start + vma.offset, &mut original)
                        .map(|_| original == page)?,
                    None => is_blank(page),
                };
                if is_same { Ok(()) } else { saver.output.store(at, page, &mut pages) }
            })
            .with_context(|| "cannot save a process's memory".into())?;
            vm_flags.set(VmFlags::WRITTEN, !vma.protection.contains(Protection::WRITE));
        }
        let object = vma.object.as_ref().zip(dentry_index).map(|(object, dentry_index)| {
            let record =
                Object { dentry_index, is_shared: vma.is_shared(), may_write: object.may_write };
            saver.once(object, |it| &mut it.objects, |_| Ok(record)).map(|it| (it, vma.offset))
        });
        let (protection, vm_flags) = (vma.protection.bits(), vm_flags.bits());
        Ok(Self { range, protection, vm_flags, object: object.transpose()?, pages })
    }

    fn restore(&self, objects: &[Mapped], is_split: bool) -> Result<Piece> {
        let Range { start, end } = self.range;
        let (protection, vm_flags) = (
            Protection::from_bits_truncate(self.protection),
            VmFlags::from_bits_truncate(self.vm_flags),
        );
        let (object, offset) = self.object.unzip();
        let (object, offset) = (object.map(|it| at(objects, it)).transpose()?, offset.unwrap_or(0));
        require(start < end && end <= machine().guest_range().end && offset < 1 << 62)?;
        require([start, end, offset].iter().all(|it| it.is_multiple_of(PAGE_SIZE)))?;
        require(
            !vm_flags.contains(VmFlags::STUBS)
                && (object.is_some() || !vm_flags.contains(VmFlags::SHARED)),
        )?;
        let is_inside =
            |it: &StoredRange| (start..end).contains(&it.place) && it.length <= end - it.place;
        require(self.pages.iter().all(is_inside))?;

        let (object, handle) = object.cloned().unzip();
        let vma = super::Vma { end, protection, vm_flags, object, offset };
        if let Some(pager) = vma.pager() {
            pager.fill(offset..offset + (end - start))?;
        }
        if protection.contains(Protection::WRITE) {
            vma.expect_writes();
        }
        // An image of version 1 has such pages.
        let pages = if is_wiped(vm_flags, is_split) { Vec::new() } else { self.pages.clone() };
        Ok(Piece { start, vma, handle: handle.flatten(), pages })
    }
}

/// A restored process may be one of several copies, as a child of `fork` is. One that has only
/// moved to another sandbox is not.
fn is_wiped(vm_flags: VmFlags, is_split: bool) -> bool {
    vm_flags.contains(VmFlags::WIPE_ON_FORK) && !is_split
}

/// An object, and what the host is to map for it.
type Mapped = (Arc<super::Object>, Option<Arc<Handle>>);

impl Object {
    fn restore(&self, loader: &Loader<'_>) -> CheckpointResult<Mapped> {
        let writes = self.is_shared && self.may_write;
        let file = loader
            .open(self.dentry_index, if writes { OpenFlags::RDWR } else { OpenFlags::RDONLY })?;
        let opened = open_for_mapping(loader.task, &file, Protection::READ, self.is_shared);
        let (object, handle) =
            opened.with_context(|| format!("cannot map {}", quoted(&file.dentry.path_to(b""))))?;
        Ok((Arc::new(object), handle))
    }
}

impl Program {
    fn save(saver: &mut Saver<'_>, program: super::Program) -> CheckpointResult<Self> {
        let format = SavedFormat::save(saver, &program.format);
        Ok(Self {
            executable: program.executable.map(|dentry| saver.dentry(&dentry)).transpose()?,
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
        let executable = self.executable.and_then(|index| loader.dentry(index).ok());
        let running =
            executable.as_ref().and_then(|it| WriteCountGuard::claim(it, Use::Running).ok());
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
pub fn restore(loader: &Loader<'_>, spaces: &[Arc<AddressSpace>]) -> CheckpointResult<Vec<Layout>> {
    let objects = loader.snapshot.objects.iter().map(|object| object.restore(loader));
    let objects = objects.collect::<CheckpointResult<Vec<_>>>()?;
    let restore = |(saved, space): (&Space, &Arc<AddressSpace>)| {
        let &Space { ceiling, stack_top, lock_future, .. } = saved;
        let top = machine().guest_range().end;
        require(saved.heap.end <= top && [ceiling, stack_top, top].is_sorted())?;
        require(saved.vmas.len() <= 2 * MAX_VMAS)?;
        let pieces = saved.vmas.iter().map(|vma| vma.restore(&objects, loader.is_split));
        let pieces = pieces.collect::<Result<Vec<_>>>()?;
        let (heap, frontier, bottom) = (saved.heap.clone(), ceiling, ceiling);
        let mut map =
            Map { heap, ceiling, frontier, bottom, stack_top, lock_future, ..Map::default() };
        for Piece { start, vma, .. } in &pieces {
            require(map.vmas.is_free(*start..vma.end))?;
            map.vmas.insert(*start, vma.clone());
        }
        *space.map.lock() = map;
        *space.program.lock() = saved.program.restore(loader)?;
        let aio_contexts = saved.aio_contexts.iter().map(|(id, it)| (*id, it.restore()));
        *space.aio_contexts.lock() = aio_contexts.collect();
        Ok(Layout(pieces))
    };
    loader.snapshot.spaces.iter().zip(spaces).map(restore).collect()
}

/// The host's side of an address space.
pub struct Layout(Vec<Piece>);

struct Piece {
    start: u64,
    vma: super::Vma,
    handle: Option<Arc<Handle>>,
    pages: Vec<StoredRange>,
}

impl Layout {
    /// Makes it in the calling thread's address space, which is empty.
    pub fn load(self, image: &Reader) -> Result {
        for Piece { start, vma, handle, pages } in self.0 {
            let backing = match &handle {
                Some(handle) => Backing::File { handle, offset: vma.offset },
                None => Backing::Zeros { reserve: false },
            };
            let at_first = if pages.is_empty() { vma.protection } else { Protection::READ_WRITE };
            machine().map(start..vma.end, at_first, vma.is_shared(), backing)?;
            for stored_range in pages {
                if stored_range.length >= WORTH_POPULATING {
                    let range = stored_range.place..stored_range.place + stored_range.length;
                    machine().advise(range, Advice::Populate { write: true })?;
                }
                image.load(stored_range)?;
            }
            if at_first != vma.protection {
                machine().protect(start..vma.end, vma.protection)?;
            }
        }
        Ok(())
    }
}

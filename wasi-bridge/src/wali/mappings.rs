//! `mmap` into linear memory.
//!
//! A mapping is the kernel's own, placed over pages that the memory has grown by. Linear memory must
//! never have a hole, or the engine's next allocation could land in it: so a page that the guest
//! unmaps is replaced with a blank one.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process;

use libos_base::abi::{Errno, Result, nr};
use linux_raw_sys::general::*;
use wasmtime::Extern;

use super::ranges::Ranges;
use super::{Context, Words, lock, memory};
use crate::Kernel;
use crate::engine::SyscallInstruction;
use crate::memory::{Address, Span};

const PAGE: u64 = 4096;
const WASM_PAGE: u64 = 65536;
const READ_WRITE: u32 = PROT_READ | PROT_WRITE;
const PLAIN: u32 = MAP_PRIVATE | MAP_ANONYMOUS;

#[derive(Default)]
pub struct Mappings {
    free: Ranges,
    /// The pages that a copy cannot stand in for: those shared, protected or of a file.
    special: Ranges,
    /// The end of each System V segment, by its start.
    segments: BTreeMap<u64, u64>,
}

/// What to map: the last four arguments of `mmap`.
#[derive(Clone, Copy)]
struct Source {
    protection: u32,
    flags: u32,
    fd: i32,
    offset: u64,
}

const BLANK: Source = Source { protection: READ_WRITE, flags: PLAIN, fd: -1, offset: 0 };

/// There is no heap but linear memory, so the break never moves. C libraries then use `mmap`.
pub fn brk(_: &mut Context, _: Words) -> Result<u64> {
    Ok(0)
}

pub fn mmap(context: &mut Context, words: Words) -> Result<u64> {
    const PASSED: u32 = MAP_TYPE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE | MAP_LOCKED;
    const HINTS: u32 =
        MAP_STACK | MAP_DENYWRITE | MAP_EXECUTABLE | MAP_NONBLOCK | MAP_32BIT | MAP_GROWSDOWN;
    let [address, len, protection, flags, fd, offset] = words;
    let flags = flags as u32;
    if len == 0 || flags & !(PASSED | HINTS | MAP_FIXED | MAP_FIXED_NOREPLACE) != 0 {
        return Err(Errno::INVAL);
    }
    let protection = data_protection(protection)?;
    let source = Source { protection, flags: flags & PASSED, fd: fd as i32, offset };

    let process = context.data().process.clone();
    let mut mappings = lock(&process.mappings);
    let range = match flags & (MAP_FIXED | MAP_FIXED_NOREPLACE) {
        0 => mappings.find_room(context, len)?,
        MAP_FIXED => pages(address, len)?,
        _ => Some(pages(address, len)?)
            .filter(|it| mappings.free.contains(it))
            .ok_or(Errno::EXIST)?,
    };
    mappings.map(context, range, source)
}

pub fn munmap(context: &mut Context, [address, len, ..]: Words) -> Result<u64> {
    let range = pages(address, len)?;
    if range.is_empty() {
        return Err(Errno::INVAL);
    }
    lock(&context.data().process.mappings).unmap(context, range).map_err(|_| Errno::INVAL)?;
    Ok(0)
}

/// The kernel would leave a hole where a mapping was, so a private one grows by being copied, and
/// a shared one by being mapped again.
pub fn mremap(context: &mut Context, [address, len, new_len, flags, ..]: Words) -> Result<u64> {
    let (old, kept) = (pages(address, len)?, pages(address, new_len)?);
    if old.is_empty() || kept.is_empty() || flags as u32 & !MREMAP_MAYMOVE != 0 {
        return Err(Errno::INVAL);
    }
    span(context, &old).map_err(|_| Errno::FAULT)?;
    let process = context.data().process.clone();
    let mut mappings = lock(&process.mappings);
    if mappings.free.overlaps(&old) {
        return Err(Errno::FAULT);
    }
    if kept.end < old.end {
        mappings.unmap(context, kept.end..old.end)?;
    }
    if kept.end <= old.end {
        return Ok(old.start);
    }
    let (is_special, added) = (mappings.special.overlaps(&old), old.end..kept.end);
    if !is_special && mappings.free.contains(&added) {
        return mappings.map(context, added, BLANK).map(|_| old.start);
    }
    if flags as u32 == 0 {
        return Err(Errno::NOMEM);
    }

    let new = mappings.find_room(context, new_len)?;
    let (address, from, to) = (new.start, span(context, &old)?, span(context, &new)?);
    if is_special {
        // An old length of 0 asks for a second mapping of the same pages.
        mappings.move_in(from.part(0, 0)?, new, to).map_err(|_| Errno::NOMEM)?;
    } else {
        mappings.map(context, new, BLANK)?;
        to.copy_from(from);
    }
    mappings.unmap(context, old)?;
    Ok(address)
}

pub fn mprotect(context: &mut Context, [address, len, protection, ..]: Words) -> Result<u64> {
    let (range, protection) = (pages(address, len)?, data_protection(protection)?);
    let mut mappings = lock(&context.data().process.mappings);
    let pages = span(context, &range)?;
    if protection != READ_WRITE && !range.is_empty() {
        mappings.special.insert(range);
    }
    change(nr::mprotect, pages, [protection as usize, 0, 0, 0])
}

pub fn madvise(context: &mut Context, [address, len, advice, ..]: Words) -> Result<u64> {
    match advice as u32 {
        MADV_NORMAL | MADV_RANDOM | MADV_SEQUENTIAL | MADV_WILLNEED | MADV_DONTNEED | MADV_FREE
        | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP | MADV_REMOVE => {
            change(nr::madvise, span(context, &pages(address, len)?)?, [advice as usize, 0, 0, 0])
        }
        _ => Err(Errno::INVAL),
    }
}

impl Mappings {
    /// Free pages for `len` bytes.
    fn find_room(&mut self, context: &mut Context, len: u64) -> Result<Range<u64>> {
        let len = pages(0, len)?.end;
        if self.free.first_fit(len).is_none() {
            let count = len.div_ceil(WASM_PAGE);
            let grown = match context.data().memory.clone() {
                Some(Extern::Memory(memory)) => memory.grow(context, count).ok(),
                Some(Extern::SharedMemory(memory)) => memory.grow(count).ok(),
                _ => None,
            };
            let first = grown.ok_or(Errno::NOMEM)?;
            self.free.insert(first * WASM_PAGE..(first + count) * WASM_PAGE);
        }
        self.free.first_fit(len).map(|start| start..start + len).ok_or(Errno::NOMEM)
    }

    fn map(&mut self, context: &Context, range: Range<u64>, source: Source) -> Result<u64> {
        place(span(context, &range)?, source)?;
        self.free.remove(range.clone());
        self.segments.extract_if(range.clone(), |_, _| true).for_each(drop);
        if source.protection == READ_WRITE && source.flags & (MAP_TYPE | PLAIN) == PLAIN {
            self.special.remove(range.clone());
        } else {
            self.special.insert(range.clone());
        }
        Ok(range.start)
    }

    /// Makes `from` the mapping of `range`, whose pages are `to`.
    fn move_in(&mut self, from: Span, range: Range<u64>, to: Span) -> Result {
        let flags = (MREMAP_MAYMOVE | MREMAP_FIXED) as usize;
        or_blank(to, change(nr::mremap, from, [to.len(), flags, to.start() as usize, 0]))?;
        self.free.remove(range.clone());
        self.special.insert(range);
        Ok(())
    }

    /// Moves a System V segment that is attached elsewhere to `address`, or anywhere for 0.
    pub fn attach(
        &mut self,
        context: &mut Context,
        segment: Span,
        address: Address,
        may_replace: bool,
    ) -> Result<u64> {
        let len = u32::try_from(segment.len()).map_err(|_| Errno::NOMEM)?.into();
        let range = match address {
            0 if !may_replace => self.find_room(context, len)?,
            _ => pages(address.into(), len)?,
        };
        if range.start == 0 || !may_replace && !self.free.contains(&range) {
            return Err(Errno::INVAL);
        }
        self.move_in(segment, range.clone(), span(context, &range)?)?;
        self.segments.insert(range.start, range.end);
        Ok(range.start)
    }

    pub fn detach(&mut self, context: &Context, address: Address) -> Result {
        let end = *self.segments.get(&address.into()).ok_or(Errno::INVAL)?;
        self.unmap(context, address.into()..end)
    }

    fn unmap(&mut self, context: &Context, range: Range<u64>) -> Result {
        self.map(context, range.clone(), BLANK)?;
        self.free.insert(range);
        Ok(())
    }
}

/// Replaces `pages` with a new mapping.
fn place(pages: Span, source: Source) -> Result {
    or_blank(pages, map_over(pages, source))
}

fn map_over(pages: Span, Source { protection, flags, fd, offset }: Source) -> Result<u64> {
    let flags = (flags | MAP_FIXED) as usize;
    change(nr::mmap, pages, [protection as usize, flags, fd as usize, offset as usize])
}

/// A call that fails may have removed the old pages, and `msync` is how to tell.
fn or_blank(pages: Span, outcome: Result<u64>) -> Result {
    let has_hole = || change(nr::msync, pages, [MS_ASYNC as usize, 0, 0, 0]).is_err();
    if outcome.is_err() && has_hole() && map_over(pages, BLANK).is_err() {
        process::abort();
    }
    outcome.map(drop)
}

fn change(number: u32, pages: Span, [a, b, c, d]: [usize; 4]) -> Result<u64> {
    let registers = [pages.start() as usize, pages.len(), a, b, c, d];
    // SAFETY: the pages are linear memory or a new segment, to which the engine holds no reference.
    Errno::check(unsafe { SyscallInstruction.call(number, registers) })
}

/// No guest can run what is in linear memory, so none of it is ever executable.
fn data_protection(protection: u64) -> Result<u32> {
    match protection as u32 & !PROT_EXEC {
        protection if protection & !READ_WRITE == 0 => Ok(protection),
        _ => Err(Errno::INVAL),
    }
}

fn pages(address: u64, len: u64) -> Result<Range<u64>> {
    let (address, len) = (u64::from(address as u32), u64::from(len as u32));
    if address % PAGE != 0 {
        return Err(Errno::INVAL);
    }
    Ok(address..address + len.next_multiple_of(PAGE))
}

fn span(context: &Context, range: &Range<u64>) -> Result<Span> {
    let len = u32::try_from(range.end - range.start).map_err(|_| Errno::NOMEM)?;
    let start = u32::try_from(range.start).map_err(|_| Errno::NOMEM)?;
    memory(context).part(start, len).map_err(|_| Errno::NOMEM)
}

//! `mmap` into linear memory.
//!
//! A mapping is the kernel's own, placed over pages that the memory has grown by. Linear memory must
//! never have a hole, or the engine's next allocation could land in it: so a page that the guest
//! unmaps is replaced with a blank one.

use std::ops::Range;
use std::{process, ptr};

use libos_base::abi::{Errno, Result, nr};
use linux_raw_sys::general::*;
use wasmtime::Extern;

use super::ranges::Ranges;
use super::{Context, Words, lock, memory};
use crate::Kernel;
use crate::engine::SyscallInstruction;
use crate::memory::Span;

const PAGE: u64 = 4096;
const WASM_PAGE: u64 = 65536;
const READ_WRITE: u32 = PROT_READ | PROT_WRITE;
const PLAIN: u32 = MAP_PRIVATE | MAP_ANONYMOUS;

#[derive(Default)]
pub struct Mappings {
    free: Ranges,
    /// The pages that a copy cannot stand in for: those shared, protected or of a file.
    special: Ranges,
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
    const PASSED: u32 = MAP_TYPE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE;
    const HINTS: u32 = MAP_STACK | MAP_DENYWRITE | MAP_EXECUTABLE | MAP_NONBLOCK | MAP_32BIT;
    let [address, len, protection, flags, fd, offset] = words;
    let flags = flags as u32;
    if len == 0 || flags & !(PASSED | HINTS | MAP_FIXED) != 0 {
        return Err(Errno::INVAL);
    }
    let protection = data_protection(protection)?;
    let source = Source { protection, flags: flags & PASSED, fd: fd as i32, offset };

    let process = context.data().process.clone();
    let mut mappings = lock(&process.mappings);
    let range = match flags & MAP_FIXED {
        0 => mappings.find_room(context, len)?,
        _ => pages(address, len)?,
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

/// The kernel would leave a hole where a mapping was, so one grows by being copied.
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
    if flags == 0 || mappings.special.overlaps(&old) {
        return Err(Errno::NOMEM);
    }

    let new = mappings.find_room(context, new_len)?;
    let address = mappings.map(context, new.clone(), BLANK)?;
    let (from, to) = (span(context, &old)?, span(context, &new)?);
    // SAFETY: both are in linear memory, and `to` is the longer one, made of pages that were free.
    unsafe { ptr::copy_nonoverlapping(from.start(), to.start(), from.len()) };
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
        | MADV_HUGEPAGE | MADV_NOHUGEPAGE | MADV_DONTDUMP | MADV_DODUMP => {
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
        if source.protection == READ_WRITE && source.flags & (MAP_TYPE | PLAIN) == PLAIN {
            self.special.remove(range.clone());
        } else {
            self.special.insert(range.clone());
        }
        Ok(range.start)
    }

    fn unmap(&mut self, context: &Context, range: Range<u64>) -> Result {
        self.map(context, range.clone(), BLANK)?;
        self.free.insert(range);
        Ok(())
    }
}

/// Replaces `pages` with a new mapping.
fn place(pages: Span, source: Source) -> Result {
    let map = |Source { protection, flags, fd, offset }| {
        let flags = (flags | MAP_FIXED) as usize;
        change(nr::mmap, pages, [protection as usize, flags, fd as usize, offset as usize])
    };
    let Err(errno) = map(source) else { return Ok(()) };
    // A call that fails may have removed the old pages, and `msync` is how to tell.
    if change(nr::msync, pages, [MS_ASYNC as usize, 0, 0, 0]).is_err() && map(BLANK).is_err() {
        process::abort();
    }
    Err(errno)
}

fn change(number: u32, pages: Span, [a, b, c, d]: [usize; 4]) -> Result<u64> {
    let registers = [pages.start() as usize, pages.len(), a, b, c, d];
    // SAFETY: the pages are linear memory, to which the engine holds no reference.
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

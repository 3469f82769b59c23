//! What a loader reads: the dynamic section, and the pointers that relocation makes.

use std::collections::HashMap;
use std::ops::Range;

use object::elf::{self, Dyn64, Rela64};
use object::read::elf::{Dyn, Rela};
use object::{LittleEndian as LE, Pod, pod};

use super::{Content, Image, span};
use crate::file::{Error, Result, at_most};

const MAX_POINTERS: usize = 1 << 24;
const MAX_ENTRIES: usize = 4096;

/// A word that holds an address once the file is loaded.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub place: u64,
    pub to: Pointee,
}

#[derive(Clone, Copy)]
pub enum Pointee {
    Address(u64),
    /// Whatever the function at this address picks, when the loader calls it.
    Picked(u64),
    /// The symbol of this index.
    Symbol(u32),
    /// Not a pointer to the symbol, but a copy of its contents.
    Copy(u32),
}

/// It is empty for a static program.
pub struct Dynamic<'a> {
    pub(super) image: &'a Image<'a>,
    values: HashMap<i64, u64>,
}

impl<'a> Dynamic<'a> {
    pub fn parse(image: &'a Image<'a>) -> Result<Self> {
        let entries: &[Dyn64<LE>] = match image.segment(elf::PT_DYNAMIC) {
            Some(range) => table(image, &range).ok_or(Error::Damaged("dynamic section"))?,
            None => &[],
        };
        let entries = entries.iter().take_while(|entry| entry.d_tag(LE) != elf::DT_NULL);
        at_most(MAX_ENTRIES, "entries in its dynamic section", entries.clone().count())?;
        let values = entries.map(|entry| (entry.d_tag(LE), entry.d_val(LE))).collect();
        Ok(Self { image, values })
    }

    pub fn get(&self, tag: i64) -> Option<u64> {
        self.values.get(&tag).copied()
    }

    pub fn range(&self, start: i64, size: i64) -> Range<u64> {
        span(self.get(start).unwrap_or(0), self.get(size).unwrap_or(0))
    }

    pub fn is_program(&self) -> bool {
        let is_marked = self.get(elf::DT_FLAGS_1).unwrap_or(0) & u64::from(elf::DF_1_PIE) != 0;
        // Older linkers set no flag.
        let has_loader = self.image.segment(elf::PT_INTERP).is_some();
        self.image.is_fixed || is_marked || has_loader && self.get(elf::DT_SONAME).is_none()
    }

    /// A loader is a library that can be started with no help.
    pub fn is_loader(&self) -> bool {
        let needs_help =
            self.get(elf::DT_NEEDED).is_some() || self.image.segment(elf::PT_INTERP).is_some();
        !self.is_program() && !needs_help && self.image.entry != 0
    }

    /// In order of place.
    pub fn pointers(&self) -> Result<Vec<Pointer>> {
        let mut pointers = Vec::new();
        self.add_relocations(&mut pointers)?;
        self.add_packed_relocations(&mut pointers)?;
        if self.image.is_fixed {
            self.add_likely_addresses(&mut pointers)?;
        }
        // The sort is stable, so a relocation outlasts the word that it replaces.
        pointers.sort_by_key(|pointer| pointer.place);
        pointers.dedup_by_key(|pointer| pointer.place);
        Ok(pointers)
    }

    fn relocations<T: Pod>(&self, start: i64, size: i64) -> Result<&'a [T]> {
        table(self.image, &self.range(start, size)).ok_or(Error::Damaged("table of relocations"))
    }

    fn add_relocations(&self, pointers: &mut Vec<Pointer>) -> Result<()> {
        let eager = self.relocations::<Rela64<LE>>(elf::DT_RELA, elf::DT_RELASZ)?;
        for entry in eager.iter().chain(self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ)?) {
            let (symbol, addend) = (entry.r_sym(LE, false), Rela::r_addend(entry, LE) as u64);
            let to = match entry.r_type(LE, false) {
                elf::R_X86_64_RELATIVE => Pointee::Address(addend),
                elf::R_X86_64_IRELATIVE => Pointee::Picked(addend),
                elf::R_X86_64_COPY => Pointee::Copy(symbol),
                _ if symbol != 0 => Pointee::Symbol(symbol),
                _ => continue,
            };
            push(pointers, Rela::r_offset(entry, LE), to)?;
        }
        Ok(())
    }

    /// An even entry is a place, and an odd one a bitmap of the 63 words that come next.
    fn add_packed_relocations(&self, pointers: &mut Vec<Pointer>) -> Result<()> {
        let mut next = 0_u64;
        for entry in self.relocations::<object::U64<LE>>(elf::DT_RELR, elf::DT_RELRSZ)? {
            let (first, bits, words) = match entry.get(LE) {
                place if place & 1 == 0 => (place, 1, 1),
                bitmap => (next, bitmap >> 1, 63),
            };
            for word in (0..words).filter(|word| bits >> word & 1 != 0) {
                let place = first.wrapping_add(8 * word);
                let to = self.image.word_at(place).ok_or(Error::Damaged("table of relocations"))?;
                push(pointers, place, Pointee::Address(to))?;
            }
            next = first.wrapping_add(8 * words);
        }
        Ok(())
    }

    /// Any aligned word that could be an address is taken for one. With no sections to tell them
    /// apart, a segment of code may hold data too.
    fn add_likely_addresses(&self, pointers: &mut Vec<Pointer>) -> Result<()> {
        let has_sections = self.image.section(".text").is_some();
        let areas = &self.image.areas;
        for area in areas.iter().filter(|area| !has_sections || area.content != Content::Code) {
            let start = area.addresses.start.next_multiple_of(8);
            let (words, _) = self.image.bytes(&(start..area.addresses.end)).as_chunks();
            for (place, &word) in (start..).step_by(8).zip(words) {
                let word = u64::from_le_bytes(word);
                if self.image.content_at(word).is_some() {
                    push(pointers, place, Pointee::Address(word))?;
                }
            }
        }
        Ok(())
    }
}

fn push(pointers: &mut Vec<Pointer>, place: u64, to: Pointee) -> Result<()> {
    pointers.push(Pointer { place, to });
    at_most(MAX_POINTERS, "pointers", pointers.len())
}

pub(super) fn table<'a, T: Pod>(image: &Image<'a>, range: &Range<u64>) -> Option<&'a [T]> {
    let count = (range.end - range.start) as usize / size_of::<T>();
    Some(pod::slice_from_bytes(image.bytes(range), count).ok()?.0)
}

//! Dynamic symbols, with their versions.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::iter;
use std::ops::Range;

use object::elf::{self, FileHeader64, Sym64, Verdaux, Verdef, Vernaux, Verneed, Versym};
use object::read::elf::{GnuHashTable, HashTable, Sym};
use object::{LittleEndian as LE, Pod, pod};

use super::dynamic::{Dynamic, Pointee, Pointer, table};
use super::{span, string};
use crate::file::{Error, Result, at_most};

const MAX_SYMBOLS: usize = 1 << 22;
/// A version's index has 15 bits.
const MAX_VERSIONS: usize = 1 << 15;

/// A digest of a name, which takes less room. Two names that shared one would only add to a footprint.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(u64);

impl Name {
    pub fn new(text: &[u8]) -> Self {
        let mut hasher = DefaultHasher::new();
        hasher.write(text);
        Self(hasher.finish())
    }
}

pub struct Symbol {
    pub name: Name,
    pub version: Option<Name>,
    /// Where this file defines it, if it does.
    pub extent: Option<Range<u64>>,
    pub is_global: bool,
}

impl Dynamic<'_> {
    /// All that can be looked up, or that one of `pointers` names, by index.
    pub fn symbols(&self, pointers: &[Pointer]) -> Result<Vec<Symbol>> {
        let named = pointers.iter().filter_map(|pointer| match pointer.to {
            Pointee::Symbol(index) | Pointee::Copy(index) => Some(index as usize + 1),
            Pointee::Address(_) | Pointee::Picked(_) => None,
        });
        let count = named.chain(self.hashed_symbols()).max().unwrap_or(0);
        at_most(MAX_SYMBOLS, "symbols", count)?;
        let symbols: &[Sym64<LE>] =
            self.array(elf::DT_SYMTAB, count).ok_or(Error::Damaged("table of symbols"))?;
        let indices: &[Versym<LE>] = self.array(elf::DT_VERSYM, count).unwrap_or_default();
        let strings = self.image.bytes(&self.range(elf::DT_STRTAB, elf::DT_STRSZ));
        let versions: HashMap<_, _> = (self.defined_versions().chain(self.needed_versions()))
            .take(MAX_VERSIONS)
            .map(|(index, name)| (index & elf::VERSYM_VERSION, Name::new(string(strings, name))))
            .collect();

        let symbol = |(index, symbol): (usize, &Sym64<LE>)| {
            let version = indices.get(index).map(|it| it.0.get(LE) & elf::VERSYM_VERSION);
            let is_placed = !symbol.is_undefined(LE) && symbol.st_type() != elf::STT_TLS;
            Symbol {
                name: Name::new(string(strings, symbol.st_name(LE))),
                version: version.and_then(|index| versions.get(&index).copied()),
                extent: is_placed.then(|| span(symbol.st_value(LE), symbol.st_size(LE))),
                is_global: !symbol.is_local(),
            }
        };
        Ok(symbols.iter().enumerate().map(symbol).collect())
    }

    fn hashed_symbols(&self) -> Option<usize> {
        type Elf = FileHeader64<LE>;
        let bytes = |tag| Some(self.image.bytes_at(self.get(tag)?));
        let count = match bytes(elf::DT_HASH) {
            Some(bytes) => HashTable::<Elf>::parse(LE, bytes).ok()?.symbol_table_length(),
            None => {
                let table = GnuHashTable::<Elf>::parse(LE, bytes(elf::DT_GNU_HASH)?).ok()?;
                table.symbol_table_length(LE)?
            }
        };
        Some(count as usize)
    }

    fn array<T: Pod>(&self, tag: i64, count: usize) -> Option<&[T]> {
        let start = self.get(tag).or((count == 0).then_some(0))?;
        let found = table(self.image, &span(start, (count * size_of::<T>()) as u64))?;
        (found.len() == count).then_some(found)
    }

    /// Each version's index, and the offset of its name.
    fn defined_versions(&self) -> impl Iterator<Item = (u16, u32)> {
        let versions = self.list(self.get(elf::DT_VERDEF), |it: &Verdef<LE>| it.vd_next.get(LE));
        // The base version is the file's own name, and stands for none.
        let versions = versions.filter(|(_, it)| it.vd_flags.get(LE) & elf::VER_FLG_BASE == 0);
        versions.filter_map(|(address, version)| {
            let name: &Verdaux<LE> = self.record(address + u64::from(version.vd_aux.get(LE)))?;
            Some((version.vd_ndx.get(LE), name.vda_name.get(LE)))
        })
    }

    fn needed_versions(&self) -> impl Iterator<Item = (u16, u32)> {
        let files = self.list(self.get(elf::DT_VERNEED), |it: &Verneed<LE>| it.vn_next.get(LE));
        files.flat_map(|(address, file)| {
            let first = address + u64::from(file.vn_aux.get(LE));
            let versions = self.list(Some(first), |it: &Vernaux<LE>| it.vna_next.get(LE));
            versions.map(|(_, version)| (version.vna_other.get(LE), version.vna_name.get(LE)))
        })
    }

    /// Records that each give the distance to the next, with their addresses.
    fn list<T: Pod>(
        &self,
        first: Option<u64>,
        distance: fn(&T) -> u32,
    ) -> impl Iterator<Item = (u64, &T)> {
        let at = |address| Some((address, self.record(address)?));
        let next = move |&(address, record): &(u64, &T)| match distance(record) {
            0 => None,
            distance => at(address + u64::from(distance)),
        };
        iter::successors(first.and_then(at), next).take(MAX_VERSIONS)
    }

    fn record<T: Pod>(&self, address: u64) -> Option<&T> {
        Some(pod::from_bytes(self.image.bytes_at(address)).ok()?.0)
    }
}

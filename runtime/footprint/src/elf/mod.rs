//! An ELF file as it lies in memory. Sections, which a loader does without, only refine that.

mod dynamic;
mod frames;
mod symbols;

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};

pub use self::dynamic::{Dynamic, Pointee, Pointer};
pub use self::frames::Frames;
pub use self::symbols::{Name, Symbol};
use crate::file::{Error, Result, at_most};

/// No address comes near overflowing, with any offset that is added to it.
const ADDRESS_SPACE: u64 = 1 << 47;
const MAX_SECTIONS: usize = 1 << 16;

/// The part of a loadable segment that comes from the file.
#[derive(Clone)]
pub struct Segment {
    pub addresses: Range<u64>,
    offset: u64,
    is_code: bool,
}

/// In order of address, with no overlap.
#[derive(Clone)]
pub struct Segments(Vec<Segment>);

impl Segments {
    fn parse(headers: &[ProgramHeader64<LE>], file_size: u64) -> Option<Self> {
        let mut segments: Vec<Segment> = Vec::new();
        let mut total = 0;
        for header in headers.iter().filter(|it| it.p_type(LE) == elf::PT_LOAD) {
            let (start, (offset, size)) = (header.p_vaddr(LE), header.file_range(LE));
            let end = start.checked_add(size).filter(|&end| end < ADDRESS_SPACE)?;
            if size > 0 {
                let is_in_order = segments.last().is_none_or(|last| last.addresses.end <= start);
                offset.checked_add(size).filter(|&end| end <= file_size && is_in_order)?;
                let is_code = header.p_flags(LE) & elf::PF_X != 0;
                segments.push(Segment { addresses: start..end, offset, is_code });
                total += size;
            }
        }
        // Bytes that are mapped many times over would be analysed as often.
        (1..=2 * file_size).contains(&total).then_some(Self(segments))
    }

    /// Where the file has what lies from `address` to the end of its segment.
    pub fn in_file(&self, address: u64) -> Option<Range<u64>> {
        let Segment { addresses, offset, .. } = holding(&self.0, address, |it| &it.addresses)?.1;
        Some(offset + (address - addresses.start)..offset + (addresses.end - addresses.start))
    }
}

/// Which of some sorted and disjoint ranges holds `address`.
pub fn holding<T>(
    items: &[T],
    address: u64,
    range: impl Fn(&T) -> &Range<u64>,
) -> Option<(usize, &T)> {
    let index = items.partition_point(|item| range(item).end <= address);
    items.get(index).filter(|item| range(item).start <= address).map(|item| (index, item))
}

/// A section, or a segment of a file that has none.
pub struct Area {
    pub addresses: Range<u64>,
    pub content: Content,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Code,
    /// The procedure linkage table.
    Stubs,
    /// Data objects that have nothing to do with their neighbours.
    Objects,
    /// Data that may be walked from end to end, as a linker's set is.
    Whole,
    /// The loader's own tables. Code reads the global offset table only a slot at a time.
    Linkage,
}

pub struct Image<'a> {
    file: &'a [u8],
    headers: &'a [ProgramHeader64<LE>],
    sections: SectionTable<'a, FileHeader64<LE>>,
    pub segments: Segments,
    /// In order of address, with no overlap.
    pub areas: Vec<Area>,
    pub entry: u64,
    /// Whether it is linked for one address, so that nothing marks its pointers.
    pub is_fixed: bool,
}

impl<'a> Image<'a> {
    pub fn parse(file: &'a [u8]) -> Result<Self> {
        let header = match FileHeader64::<LE>::parse(file) {
            Ok(header) if header.e_machine(LE) == elf::EM_X86_64 => header,
            Err(_) if file.starts_with(b"\x7fELF\x02\x01") => return Err(Error::Damaged("header")),
            _ => return Err(Error::Foreign),
        };
        if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(LE)) {
            return Err(Error::NotLoadable);
        }
        let damaged = || Error::Damaged("table of segments, or is cut short");
        let headers = header.program_headers(LE, file).map_err(|_| damaged())?;
        let segments = Segments::parse(headers, file.len() as u64).ok_or_else(damaged)?;
        let sections = header.sections(LE, file).unwrap_or_default();
        at_most(MAX_SECTIONS, "sections", sections.len())?;
        let (entry, is_fixed) = (header.e_entry(LE), header.e_type(LE) == elf::ET_EXEC);
        let mut image =
            Self { file, headers, sections, segments, areas: Vec::new(), entry, is_fixed };
        image.areas = image.section_areas().unwrap_or_else(|| image.segment_areas());
        Ok(image)
    }

    /// From `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> &'a [u8] {
        self.segments.in_file(address).map_or(&[], |it| &self.file[it.start as _..it.end as _])
    }

    /// As much of `range` as is in one segment.
    pub fn bytes(&self, range: &Range<u64>) -> &'a [u8] {
        let bytes = self.bytes_at(range.start);
        &bytes[..bytes.len().min(range.end.saturating_sub(range.start) as usize)]
    }

    pub fn word_at(&self, address: u64) -> Option<u64> {
        self.bytes_at(address).first_chunk().copied().map(u64::from_le_bytes)
    }

    pub fn content_at(&self, address: u64) -> Option<Content> {
        holding(&self.areas, address, |area| &area.addresses).map(|(_, area)| area.content)
    }

    /// The part in the file of the first segment of a `kind`.
    pub fn segment(&self, kind: u32) -> Option<Range<u64>> {
        let header = self.headers.iter().find(|header| header.p_type(LE) == kind)?;
        Some(span(header.p_vaddr(LE), header.p_filesz(LE)))
    }

    pub fn section(&self, name: &str) -> Option<Range<u64>> {
        let section = self.sections.iter().find(|it| self.name_of(it) == name.as_bytes())?;
        Some(span(section.sh_addr(LE), section.sh_size(LE)))
    }

    /// The extents of what the full symbol table names, if the file is not stripped.
    pub fn named_extents(&self) -> impl Iterator<Item = Range<u64>> {
        let table = self.sections.symbols(LE, self.file, elf::SHT_SYMTAB).unwrap_or_default();
        let is_placed = |it: &&elf::Sym64<LE>| {
            [elf::STT_FUNC, elf::STT_OBJECT].contains(&it.st_type()) && !it.is_undefined(LE)
        };
        table.symbols().iter().filter(is_placed).map(|it| span(it.st_value(LE), it.st_size(LE)))
    }

    /// As much of a section's name as could matter.
    fn name_of(&self, section: &elf::SectionHeader64<LE>) -> &'a [u8] {
        let table = FileHeader64::<LE>::parse(self.file)
            .and_then(|header| header.section_strings_index(LE, self.file))
            .and_then(|index| self.sections.section(index)?.data(LE, self.file));
        string(table.unwrap_or_default(), section.sh_name(LE))
    }

    /// `None` if the sections do not fit the segments, or have no code.
    fn section_areas(&self) -> Option<Vec<Area>> {
        let mut areas = Vec::new();
        for section in self.sections.iter() {
            let has = |flag: u32| section.sh_flags(LE) & u64::from(flag) != 0;
            let addresses = span(section.sh_addr(LE), section.sh_size(LE));
            if !has(elf::SHF_ALLOC)
                || section.sh_type(LE) == elf::SHT_NOBITS
                || addresses.is_empty()
            {
                continue;
            }
            if (self.bytes(&addresses).len() as u64) < addresses.end - addresses.start {
                return None;
            }
            let content = match self.name_of(section) {
                b".plt" | b".plt.got" | b".plt.sec" | b".iplt" => Content::Stubs,
                _ if has(elf::SHF_EXECINSTR) => Content::Code,
                b".data" | b".data.rel.ro" | b".rodata" => Content::Objects,
                b".got" | b".got.plt" | b".dynamic" | b".dynsym" => Content::Linkage,
                _ => Content::Whole,
            };
            areas.push(Area { addresses, content });
        }
        areas.sort_by_key(|area| area.addresses.start);
        let are_disjoint = areas.is_sorted_by(|a, b| a.addresses.end <= b.addresses.start);
        (are_disjoint && areas.iter().any(|area| area.content == Content::Code)).then_some(areas)
    }

    fn segment_areas(&self) -> Vec<Area> {
        let area = |segment: &Segment| Area {
            addresses: segment.addresses.clone(),
            content: if segment.is_code { Content::Code } else { Content::Whole },
        };
        self.segments.0.iter().map(area).collect()
    }
}

fn span(start: u64, size: u64) -> Range<u64> {
    start.min(ADDRESS_SPACE)..start.saturating_add(size).min(ADDRESS_SPACE)
}

/// A string from a table. A very long one is cut, so that two of them may be taken for one.
fn string(table: &[u8], offset: u32) -> &[u8] {
    const MAX_LENGTH: usize = 1024;
    let rest = table.get(offset as usize..).unwrap_or_default();
    rest[..rest.len().min(MAX_LENGTH)].split(|&byte| byte == 0).next().unwrap_or_default()
}

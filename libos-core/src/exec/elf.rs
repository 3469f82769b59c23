//! ELF parsing: checking a file, and working out what to map, as Linux's `fs/binfmt_elf.c` does.
//!
//! Everything that loading relies on is checked first, while `execve` can still return an error.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use object::elf::{self, FileHeader64, ProgramHeader64};
use object::{LittleEndian as LE, pod};

use crate::abi::Result;
use crate::abi::fs::PATH_MAX;
use crate::abi::memory::{PAGE_SIZE, Protection, page_down};
use crate::pal::ExecError;

pub const HEADER_SIZE: usize = size_of::<ProgramHeader64<LE>>();
/// No address of a guest's is as high, so no sum of two lower ones overflows.
const ADDRESS_LIMIT: u64 = 1 << 47;

pub struct Elf {
    /// Not empty, and in order of address.
    segments: Vec<Segment>,
    pub relocatable: bool,
    pub entry: u64,
    /// The address of the program headers.
    pub headers: u64,
    pub header_count: u16,
    pub alignment: u64,
    pub executable_stack: bool,
    pub interpreter: Option<Vec<u8>>,
}

struct Segment {
    address: u64,
    offset: u64,
    file_size: u64,
    memory_size: u64,
    protection: Protection,
}

/// Whole pages to map.
pub struct Piece {
    pub start: u64,
    pub length: u64,
    pub protection: Protection,
    /// Where in the file they are. Without it they are zeros.
    pub offset: Option<u64>,
    /// How many bytes at their end must be cleared.
    pub padding: u64,
}

impl Elf {
    /// Checks a file of `size` bytes that starts with `head`, and whose rest `read_at` reads.
    pub fn parse(
        head: &[u8],
        size: u64,
        read_at: impl Fn(&mut [u8], u64) -> Result<usize>,
    ) -> Result<Self, ExecError> {
        let cut_short = || ExecError::flawed("is cut short");
        let read = |offset: u64, length: usize| {
            let end = offset
                .checked_add(length as u64)
                .filter(|&end| end <= size)
                .ok_or_else(cut_short)?;
            if let Some(bytes) = head.get(offset as usize..end as usize) {
                return Ok(bytes.to_vec());
            }
            let mut bytes = alloc::vec![0; length];
            if read_at(&mut bytes, offset)? == length { Ok(bytes) } else { Err(cut_short()) }
        };

        let header = check_header(head)?;
        let (table, header_count) = (header.e_phoff.get(LE), header.e_phnum.get(LE));
        let bytes = read(table, usize::from(header_count) * HEADER_SIZE)?;
        let headers: &[ProgramHeader64<LE>] =
            pod::slice_from_all_bytes(&bytes).map_err(|()| cut_short())?;
        let of_type = |kind| headers.iter().filter(move |header| header.p_type.get(LE) == kind);

        let segments = of_type(elf::PT_LOAD).map(|header| Segment::parse(header, size));
        let segments: Vec<_> = segments.collect::<Result<_, _>>()?;
        if segments.is_empty() || !segments.is_sorted_by_key(|segment| segment.address) {
            return Err(ExecError::flawed("has no segments to load, or has them out of order"));
        }
        let interpreter = of_type(elf::PT_INTERP).next().map(|header| {
            let length = header.p_filesz.get(LE).min(PATH_MAX as u64) as usize;
            let bytes = read(header.p_offset.get(LE), length)?;
            let path = core::ffi::CStr::from_bytes_until_nul(&bytes);
            Ok::<_, ExecError>(
                path.map_err(|_| ExecError::flawed("has a damaged interpreter path"))?
                    .to_bytes()
                    .to_vec(),
            )
        });
        let holder = segments
            .iter()
            .find(|segment| (segment.offset..segment.offset + segment.file_size).contains(&table));
        let alignments = of_type(elf::PT_LOAD).map(|header| header.p_align.get(LE));
        Ok(Self {
            relocatable: header.e_type.get(LE) == elf::ET_DYN,
            entry: header.e_entry.get(LE),
            headers: holder.map_or(0, |segment| segment.address + (table - segment.offset)),
            header_count,
            alignment: alignments
                .filter(|align| align.is_power_of_two())
                .fold(PAGE_SIZE, u64::max)
                .min(1 << 30),
            executable_stack: of_type(elf::PT_GNU_STACK)
                .any(|header| header.p_flags.get(LE) & elf::PF_X != 0),
            interpreter: interpreter.transpose()?,
            segments,
        })
    }

    /// The pages that the file occupies, at the addresses that it was linked for.
    pub fn extent(&self) -> Range<u64> {
        let end = self.segments.iter().map(|segment| segment.address + segment.memory_size).max();
        page_down(self.segments[0].address)..end.unwrap_or_default().next_multiple_of(PAGE_SIZE)
    }

    /// What to map, in order, with `bias` added to each address.
    pub fn pieces(&self, bias: u64) -> impl Iterator<Item = Piece> {
        self.segments.iter().flat_map(move |segment| segment.pieces(bias))
    }
}

fn check_header(head: &[u8]) -> Result<&FileHeader64<LE>, ExecError> {
    if !head.starts_with(&elf::ELFMAG) {
        return Err(ExecError::flawed("is not an ELF program, a #! script or WebAssembly"));
    }
    let (header, _): (&FileHeader64<LE>, _) =
        pod::from_bytes(head).map_err(|()| ExecError::flawed("is cut short"))?;
    let ident = &header.e_ident;
    let reason = match header.e_machine.get(LE) {
        _ if ident.class != elf::ELFCLASS64 => "is a 32-bit program, not an x86-64 one",
        _ if ident.data != elf::ELFDATA2LSB => "is a big-endian program, not an x86-64 one",
        elf::EM_AARCH64 => "is an AArch64 program, not an x86-64 one",
        machine if machine != elf::EM_X86_64 => {
            return Err(ExecError::flawed(&format!(
                "is for ELF machine {machine}, not for x86-64"
            )));
        }
        _ if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type.get(LE)) => {
            "is an ELF file, but no program"
        }
        _ if usize::from(header.e_phentsize.get(LE)) != HEADER_SIZE
            || usize::from(header.e_phnum.get(LE)) * HEADER_SIZE > 65536 =>
        {
            "has damaged program headers"
        }
        _ => return Ok(header),
    };
    Err(ExecError::flawed(reason))
}

impl Segment {
    fn parse(header: &ProgramHeader64<LE>, size: u64) -> Result<Self, ExecError> {
        let flags = header.p_flags.get(LE);
        let rights = [
            (elf::PF_R, Protection::READ),
            (elf::PF_W, Protection::WRITE),
            (elf::PF_X, Protection::EXEC),
        ];
        let segment = Self {
            address: header.p_vaddr.get(LE),
            offset: header.p_offset.get(LE),
            file_size: header.p_filesz.get(LE),
            memory_size: header.p_memsz.get(LE),
            protection: rights
                .into_iter()
                .filter(|(flag, _)| flags & flag != 0)
                .map(|(_, right)| right)
                .collect(),
        };
        let Self { address, offset, file_size, memory_size, .. } = segment;
        if file_size > memory_size
            || address.saturating_add(memory_size) >= ADDRESS_LIMIT
            || (file_size > 0 && address % PAGE_SIZE != offset % PAGE_SIZE)
        {
            return Err(ExecError::flawed("has a damaged segment"));
        }
        if file_size > 0 && offset.saturating_add(file_size) > size {
            return Err(ExecError::flawed("is cut short"));
        }
        Ok(segment)
    }

    /// The pages that show the file, and the pages of zeros after them.
    fn pieces(&self, bias: u64) -> impl Iterator<Item = Piece> {
        let &Self { address, offset, file_size, memory_size, protection } = self;
        let (first, file_end, end) =
            (page_down(address), address + file_size, address + memory_size);
        let zeros = if file_size > 0 { file_end.next_multiple_of(PAGE_SIZE) } else { first };
        let clears = file_size > 0 && end > file_end && protection.contains(Protection::WRITE);
        let piece = |pages: Range<u64>, offset, padding| {
            let (start, length) = (pages.start.wrapping_add(bias), pages.end - pages.start);
            (length > 0).then_some(Piece { start, length, protection, offset, padding })
        };
        let padding = if clears { zeros - file_end } else { 0 };
        let from_file = piece(first..zeros, Some(page_down(offset)), padding);
        from_file.into_iter().chain(piece(zeros..end.next_multiple_of(PAGE_SIZE), None, 0))
    }
}

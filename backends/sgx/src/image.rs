//! Laying out Clathra's own enclave: the image, its measured config and its workers.
//!
//! The image's relocations are applied here, so they are measured, and its code is never writable.

use std::ops::Range;

use clathra_protocol::enclave::{Layout, MeasuredConfig, WORKERS, worker};
use libos_base::abi::memory::{PAGE_SIZE, page_down};
use object::elf::{FileHeader64, PF_W, PF_X, PT_LOAD, R_X86_64_RELATIVE};
use object::read::elf::{FileHeader, ProgramHeader, Rela, SectionHeader};
use object::{LittleEndian, LittleEndian as LE};
use sgx_isa::{PageType, SecinfoFlags, Tcs};

use crate::{Blueprint, Run};

/// The measured config does not fit in an enclave.
#[derive(Debug, thiserror::Error)]
#[error("the manifest takes {length} bytes in an enclave, which has room for {room}")]
pub struct TooLong {
    length: usize,
    room: u64,
}

/// The enclave that runs `measured_config`. `image` is an ELF file that this crate's build has made.
pub fn blueprint(
    image: &[u8],
    layout: Layout,
    measured_config: &MeasuredConfig,
) -> Result<Blueprint, TooLong> {
    let measured_config =
        postcard::to_allocvec(measured_config).expect("plain data can be serialized");
    let Range { start, end } = layout.measured_config();
    let measured_config_end = start + (measured_config.len() as u64).next_multiple_of(PAGE_SIZE);
    if measured_config_end > end {
        return Err(TooLong { length: measured_config.len(), room: end - start });
    }

    let (entry, segments) = load(image, layout.image()).expect("the image is a static PIE");
    let mut runs = vec![
        run(layout.guest(), SecinfoFlags::W | SecinfoFlags::X, None),
        run(layout.heap(), SecinfoFlags::W, None),
    ];
    runs.extend(segments);
    runs.push(run(start..measured_config_end, SecinfoFlags::empty(), Some(measured_config)));
    runs.extend((0..WORKERS).flat_map(|index| worker(layout.tcs(index), entry)));
    Ok(Blueprint { size: layout.size(), ssa_frame_pages: 1, runs })
}

/// Readable pages, with any further `rights`.
fn run(pages: Range<u64>, rights: SecinfoFlags, measured: Option<Vec<u8>>) -> Run {
    let flags = SecinfoFlags::from(PageType::Reg) | SecinfoFlags::R | rights;
    Run { offset: pages.start, length: pages.end - pages.start, flags, measured }
}

/// The image's entry point and its segments, once it is at the start of `room`.
fn load(image: &[u8], room: Range<u64>) -> object::Result<(u64, Vec<Run>)> {
    let header = FileHeader64::<LittleEndian>::parse(image)?;
    let mut runs = Vec::new();
    for segment in header.program_headers(LE, image)?.iter().filter(|it| it.p_type(LE) == PT_LOAD) {
        let start = room.start + segment.p_vaddr(LE);
        let end = (start + segment.p_memsz(LE)).next_multiple_of(PAGE_SIZE);
        assert!(end <= room.end, "the image has outgrown its room");
        let mut bytes = vec![0; (start % PAGE_SIZE) as usize];
        bytes.extend(segment.data(LE, image).expect("the segment is in the file"));
        let mut rights = SecinfoFlags::empty();
        rights.set(SecinfoFlags::W, segment.p_flags(LE) & PF_W != 0);
        rights.set(SecinfoFlags::X, segment.p_flags(LE) & PF_X != 0);
        runs.push(run(page_down(start)..end, rights, Some(bytes)));
    }

    for section in header.section_headers(LE, image)? {
        for relocation in section.rela(LE, image)?.map_or(&[][..], |(all, _)| all) {
            assert_eq!(relocation.r_type(LE, false), R_X86_64_RELATIVE);
            let place = room.start + relocation.r_offset(LE);
            let value = room.start.wrapping_add_signed(relocation.r_addend(LE));
            let run = runs.iter_mut().rfind(|run| run.offset <= place).expect("it is in a segment");
            let at = (place - run.offset) as usize;
            run.measured.get_or_insert_default()[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
    }
    Ok((room.start + header.e_entry(LE), runs))
}

fn worker(tcs: u64, entry: u64) -> [Run; 4] {
    let structure = Tcs {
        ossa: tcs + worker::SSA.start,
        nssa: worker::SSA_FRAMES as u32,
        oentry: entry,
        ofsbasgx: tcs + worker::LOCAL.start,
        ogsbasgx: tcs + worker::LOCAL.start,
        fslimit: 0xfff,
        gslimit: 0xfff,
        ..Tcs::default()
    };
    let structure = Some(AsRef::<[u8]>::as_ref(&structure).to_vec());
    let part = |part: Range<u64>, measured| {
        run(tcs + part.start..tcs + part.end, SecinfoFlags::W, measured)
    };
    [
        Run { offset: tcs, length: PAGE_SIZE, flags: PageType::Tcs.into(), measured: structure },
        part(worker::SSA.start..worker::LOCAL.end, Some(Vec::new())),
        part(worker::HANDLER_STACK, None),
        part(worker::STACK, None),
    ]
}

//! The unwinder's tables, which give the bounds of functions even in a stripped file.

use std::collections::HashMap;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, UnwindSection,
};
use object::elf;

use super::{Image, span};
use crate::file::{Result, at_most};

const MAX_ENTRIES: usize = 1 << 22;

#[derive(Default)]
pub struct Frames {
    pub functions: Vec<Range<u64>>,
    /// The routines that the unwinder calls, each by its address or that of a pointer to it.
    pub personalities: Vec<u64>,
}

impl Frames {
    /// A program runs with damaged tables, so they are read as far as they make sense.
    pub fn parse(image: &Image) -> Result<Self> {
        let mut frames = Self::default();
        let Some(range) = image.section(".eh_frame").or_else(|| by_header(image)) else {
            return Ok(frames);
        };
        let table = EhFrame::new(image.bytes(&range), LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(range.start);
        let mut common = HashMap::new();
        let mut entries = table.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            match entry {
                CieOrFde::Cie(cie) => {
                    frames.personalities.extend(cie.personality().map(Pointer::pointer));
                    common.insert(cie.offset(), cie);
                }
                CieOrFde::Fde(fde) => {
                    let known = common.get(&fde.cie_offset().0);
                    let parsed = known.and_then(|cie| fde.parse(|_, _, _| Ok(cie.clone())).ok());
                    frames.functions.extend(parsed.as_ref().map(extent));
                }
            }
            at_most(
                MAX_ENTRIES,
                "entries for the unwinder",
                common.len() + frames.functions.len(),
            )?;
        }
        Ok(frames)
    }
}

/// glibc's entry for the return from a signal starts a byte early, in the middle of an instruction.
fn extent(entry: &FrameDescriptionEntry<EndianSlice<LittleEndian>>) -> Range<u64> {
    let Range { start, end } = span(entry.initial_address(), entry.len());
    start + u64::from(entry.is_signal_trampoline() && start % 2 == 1)..end
}

fn by_header(image: &Image) -> Option<Range<u64>> {
    let range = image.segment(elf::PT_GNU_EH_FRAME)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(range.start);
    let header = EhFrameHdr::new(image.bytes(&range), LittleEndian).parse(&bases, 8).ok()?;
    Some(span(header.eh_frame_ptr().direct().ok()?, u64::MAX))
}

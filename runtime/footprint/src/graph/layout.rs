//! Where functions and data objects begin and end.
//!
//! To take two for one only adds to a footprint, but to cut one in two may lose part of it.

use std::ops::Range;

use super::MAX_REFERENCES;
use super::scan::instructions;
use crate::elf::{Content, Image, holding};
use crate::file::{Result, at_most};
use crate::x86::{Flow, Instruction, Opcode, Operand};

/// Compilers give this alignment to an object that is at least as large.
const OBJECT_ALIGNMENT: u64 = 32;
const FUNCTION_ALIGNMENT: u64 = 16;

pub struct Function {
    pub addresses: Range<u64>,
    /// Whether the unwinder's tables give its bounds.
    pub is_described: bool,
}

/// All code but padding, in order. `described` comes from the unwinder, and `named` from symbols.
pub fn functions(
    image: &Image,
    described: Vec<Range<u64>>,
    named: &[Range<u64>],
) -> Result<Vec<Function>> {
    let described = merged(described);
    let code = image.areas.iter().filter(|it| matches!(it.content, Content::Code | Content::Stubs));
    let bounds = sorted(described.iter().flat_map(|it| [it.start, it.end]));
    let pieces: Vec<_> = code.flat_map(|area| cut(&area.addresses, &bounds)).collect();
    let is_described = |piece: &Range<u64>| holding(&described, piece.start, |it| it).is_some();

    let mut starts: Vec<_> = named.iter().map(|extent| extent.start).collect();
    for gap in pieces.iter().filter(|piece| !is_described(piece)) {
        add_likely_starts(image, gap, &mut starts)?;
    }
    let starts = sorted(starts);
    let is_filler =
        |it: Instruction| it.is_padding() || it.opcode() == Opcode::Invalid || it.is_interrupt(3);
    let mut functions = Vec::new();
    for piece in pieces {
        if is_described(&piece) {
            functions.push(Function { addresses: piece, is_described: true });
        } else {
            let parts = cut(&piece, &starts).filter(|it| !instructions(image, it).all(is_filler));
            functions.extend(parts.map(|addresses| Function { addresses, is_described: false }));
        }
    }
    Ok(functions)
}

/// What is called starts a function, and so does what follows padding that traps.
fn add_likely_starts(image: &Image, code: &Range<u64>, starts: &mut Vec<u64>) -> Result<()> {
    let mut instructions = instructions(image, code);
    while let Some(instruction) = instructions.advance() {
        if instruction.flow() == Flow::Call
            && let Operand::Target(callee) = instruction.operand(0)
        {
            starts.push(callee);
        } else if instruction.is_interrupt(3) && instruction.end() % FUNCTION_ALIGNMENT == 0 {
            starts.push(instruction.end());
        }
        at_most(MAX_REFERENCES, "references", starts.len())?;
    }
    Ok(())
}

/// All data, in order. A block ends at the bounds of a symbol. Outside symbols, it also ends at
/// each of the `taken` addresses that is aligned as the start of a table is.
pub fn blocks(image: &Image, named: &[Range<u64>], taken: &[u64]) -> Vec<Range<u64>> {
    let named = merged(named.to_vec());
    let is_start = |address: &u64| {
        address.is_multiple_of(OBJECT_ALIGNMENT) && holding(&named, *address, |it| it).is_none()
    };
    let guesses = taken.iter().copied().filter(is_start);
    let bounds = sorted(named.iter().flat_map(|it| [it.start, it.end]).chain(guesses));
    let mut blocks = Vec::new();
    for area in &image.areas {
        match area.content {
            Content::Objects => blocks.extend(cut(&area.addresses, &bounds)),
            Content::Whole => blocks.push(area.addresses.clone()),
            Content::Code | Content::Stubs | Content::Linkage => {}
        }
    }
    blocks
}

pub fn sorted(addresses: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let mut addresses = Vec::from_iter(addresses);
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// In order, with those that overlap made one.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    ranges
}

/// The parts of `range` between sorted `bounds`.
fn cut(range: &Range<u64>, bounds: &[u64]) -> impl Iterator<Item = Range<u64>> {
    let later = &bounds[bounds.partition_point(|&bound| bound <= range.start)..];
    let ends = later.iter().copied().take_while(|&bound| bound < range.end).chain([range.end]);
    ends.scan(range.start, |start, end| Some(std::mem::replace(start, end)..end))
}

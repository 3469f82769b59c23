//! What the instructions of a function mention.

use std::ops::Range;

use super::{Kind, MAX_REFERENCES, NodeId, Position};
use crate::elf::Image;
use crate::file::{Result, at_most};
use crate::x86::{self, Flow, Instructions, Opcode, Operand};

const MAX_GATES: usize = 1 << 16;

/// An address in an instruction.
pub struct Mention {
    pub from: Position,
    pub address: u64,
    pub kind: Kind,
    /// How many bytes the instruction reads there, if it is the pointers in them that it uses.
    pub read: u8,
}

#[derive(Default)]
pub struct Scan {
    pub mentions: Vec<Mention>,
    pub gates: Vec<Position>,
    /// The functions that jump through a register, as a `switch` does, in order.
    pub switches: Vec<NodeId>,
}

impl Scan {
    pub fn add(&mut self, image: &Image, node: NodeId, function: &Range<u64>) -> Result<()> {
        let (mut open_end, mut is_switch) = (None, false);
        let mut instructions = instructions(image, function);
        while let Some(instruction) = instructions.advance() {
            if instruction.is_padding() {
                continue;
            }
            let from = Position { node, offset: (instruction.address - function.start) as u32 };
            let flow = instruction.flow();
            let kind = match flow {
                Flow::Call | Flow::IndirectCall => Kind::Call,
                Flow::Next => Kind::Address,
                _ => Kind::Jump,
            };
            let mut mention = |address, kind, read| {
                self.mentions.push(Mention { from, address, kind, read });
            };
            for operand in instruction.operands() {
                match (operand, constant_address(image, operand)) {
                    (Operand::Target(target), _) if !function.contains(&target) => {
                        mention(target, kind, 0);
                    }
                    (_, Some(address)) => match instruction.memory_size() {
                        0 => mention(address, Kind::Address, 0),
                        size @ 8..=64 => mention(address, kind, size),
                        _ => {}
                    },
                    (Operand::Memory { displacement, .. }, _)
                        if image.is_fixed && image.content_at(displacement).is_some() =>
                    {
                        // An index that starts at 1 puts the displacement before its table.
                        mention(displacement, Kind::Address, 0);
                        mention(displacement + 8, Kind::Address, 0);
                    }
                    (Operand::Immediate { value, size: size @ (4 | 8) }, _) if image.is_fixed => {
                        mention(
                            if size == 4 { (value as u32).into() } else { value },
                            Kind::Address,
                            0,
                        );
                    }
                    _ => {}
                }
            }
            let is_gate = instruction.opcode() == Opcode::SYSCALL || instruction.is_interrupt(0x80);
            self.gates.extend(is_gate.then_some(from));
            is_switch |= flow == Flow::IndirectJump
                && matches!(instruction.operand(0), Operand::Register(_));
            at_most(MAX_GATES, "system call instructions", self.gates.len())?;
            at_most(MAX_REFERENCES, "references", self.mentions.len())?;
            // A call that ends a function does not return.
            let runs_on = matches!(flow, Flow::Next | Flow::Branch);
            open_end = (is_gate || runs_on && instruction.opcode() != Opcode::HLT).then_some(from);
        }
        let fall = |from| Mention { from, address: function.end, kind: Kind::Fall, read: 0 };
        self.mentions.extend(open_end.map(fall));
        self.switches.extend(is_switch.then_some(node));
        Ok(())
    }
}

pub fn instructions<'a>(image: &Image<'a>, range: &Range<u64>) -> Instructions<'a> {
    x86::decode(image.bytes(range), range.start)
}

/// The pointer that the code at `address` jumps through, if it does nothing else.
pub fn stub_slot(image: &Image, address: u64) -> Option<u64> {
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const BND: &[u8] = &[0xf2];
    const JUMP_THROUGH: &[u8] = &[0xff, 0x25];
    let whole = image.bytes_at(address);
    let rest = whole.strip_prefix(ENDBR64).unwrap_or(whole);
    let rest = rest.strip_prefix(BND).unwrap_or(rest).strip_prefix(JUMP_THROUGH)?;
    let (distance, rest) = rest.split_first_chunk()?;
    let next = address + (whole.len() - rest.len()) as u64;
    next.checked_add_signed(i32::from_le_bytes(*distance).into())
}

/// Where an operand is in memory, if that depends on no register.
fn constant_address(image: &Image, operand: Operand) -> Option<u64> {
    match operand {
        Operand::Relative(address) => Some(address),
        Operand::Memory { base: None, index: None, displacement } if image.is_fixed => {
            Some(displacement)
        }
        _ => None,
    }
}

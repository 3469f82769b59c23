//! What the instructions of a function mention.

use std::ops::Range;

use iced_x86::{
    Code, Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register,
};

use super::{Kind, MAX_REFERENCES, NodeId, Position};
use crate::elf::Image;
use crate::file::{Result, at_most};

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
        let (mut decoder, mut instruction) = (decoder(image, function), Instruction::default());
        while decoder.can_decode() {
            decoder.decode_out(&mut instruction);
            if is_padding(&instruction) {
                continue;
            }
            let from = Position { node, offset: (instruction.ip() - function.start) as u32 };
            let flow = instruction.flow_control();
            let kind = match flow {
                FlowControl::Call | FlowControl::IndirectCall => Kind::Call,
                FlowControl::Next => Kind::Address,
                _ => Kind::Jump,
            };
            let mut mention = |address, kind, read| {
                self.mentions.push(Mention { from, address, kind, read });
            };
            for operand in instruction.op_kinds() {
                let address = instruction.memory_displacement64();
                match operand {
                    OpKind::NearBranch64 if !function.contains(&instruction.near_branch64()) => {
                        mention(instruction.near_branch64(), kind, 0);
                    }
                    OpKind::Memory if is_direct(image, &instruction) => {
                        match instruction.memory_size().size() {
                            0 => mention(address, Kind::Address, 0),
                            size @ 8..=64 => mention(address, kind, size as u8),
                            _ => {}
                        }
                    }
                    OpKind::Memory if image.is_fixed && image.content_at(address).is_some() => {
                        // An index that starts at 1 puts the displacement before its table.
                        mention(address, Kind::Address, 0);
                        mention(address + 8, Kind::Address, 0);
                    }
                    OpKind::Immediate32 | OpKind::Immediate32to64 if image.is_fixed => {
                        mention(instruction.immediate32().into(), Kind::Address, 0);
                    }
                    OpKind::Immediate64 if image.is_fixed => {
                        mention(instruction.immediate64(), Kind::Address, 0);
                    }
                    _ => {}
                }
            }
            let is_gate = enters_kernel(&instruction);
            self.gates.extend(is_gate.then_some(from));
            is_switch |=
                flow == FlowControl::IndirectBranch && instruction.op0_kind() == OpKind::Register;
            at_most(MAX_GATES, "system call instructions", self.gates.len())?;
            at_most(MAX_REFERENCES, "references", self.mentions.len())?;
            // A call that ends a function does not return.
            let runs_on = matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch);
            open_end = (is_gate || runs_on && instruction.code() != Code::Hlt).then_some(from);
        }
        let fall = |from| Mention { from, address: function.end, kind: Kind::Fall, read: 0 };
        self.mentions.extend(open_end.map(fall));
        self.switches.extend(is_switch.then_some(node));
        Ok(())
    }
}

pub fn decoder<'a>(image: &Image<'a>, range: &Range<u64>) -> Decoder<'a> {
    Decoder::with_ip(64, image.bytes(range), range.start, DecoderOptions::NONE)
}

/// Whether it is what a linker or an assembler fills gaps with, and does nothing.
pub fn is_padding(instruction: &Instruction) -> bool {
    let is_zeros = || {
        instruction.code() == Code::Add_rm8_r8
            && (instruction.memory_base(), instruction.op1_register(), instruction.len())
                == (Register::RAX, Register::AL, 2)
    };
    instruction.mnemonic() == Mnemonic::Nop || is_zeros()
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

/// Whether its operand in memory has a constant address.
fn is_direct(image: &Image, instruction: &Instruction) -> bool {
    let registers = (instruction.memory_base(), instruction.memory_index());
    instruction.is_ip_rel_memory_operand()
        || image.is_fixed && registers == (Register::None, Register::None)
}

fn enters_kernel(instruction: &Instruction) -> bool {
    match instruction.code() {
        Code::Syscall => true,
        Code::Int_imm8 => instruction.immediate8() == 0x80,
        _ => false,
    }
}

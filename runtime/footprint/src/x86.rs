//! x86-64 instructions as the analysis needs them: each at its address, and with whole registers.

use std::iter;

use yaxpeax_arch::{Decoder, Reader, U8Reader};
pub use yaxpeax_x86::long_mode::Opcode;
use yaxpeax_x86::long_mode::{self as yaxpeax, InstDecoder, RegSpec, register_class};

/// A general register, of any width, by its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register(u8);

pub const RAX: Register = Register(0);
pub const RCX: Register = Register(1);
pub const RDX: Register = Register(2);
pub const RBX: Register = Register(3);
pub const RSP: Register = Register(4);
pub const RBP: Register = Register(5);
pub const RSI: Register = Register(6);
pub const RDI: Register = Register(7);
pub const R11: Register = Register(11);

impl Register {
    fn holding(part: RegSpec) -> Option<Self> {
        use register_class::{B, D, Q, RB, W};
        match part.class() {
            Q | D | W | RB => Some(Self(part.num())),
            // Without a REX prefix, 4 to 7 are `ah` to `bh`.
            B => Some(Self(part.num() & 3)),
            _ => None,
        }
    }

    /// Whether the System V ABI has a function preserve it.
    pub fn is_callee_saved(self) -> bool {
        matches!(self, RBX | RSP | RBP | Self(12..))
    }
}

/// Where control goes after an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    IndirectCall,
    /// A conditional jump.
    Branch,
    Jump,
    IndirectJump,
    Return,
    /// `syscall`, `sysenter` or `int`.
    Kernel,
    /// It is not valid, or is `ud2` or its like.
    Fault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// A constant as the instruction uses it, and how many bytes it has before it is extended.
    Immediate {
        value: u64,
        size: u8,
    },
    /// Where a direct jump or call goes.
    Target(u64),
    /// Memory at this address, which is given as a distance from `rip`.
    Relative(u64),
    /// Memory at `base + index * scale + displacement`.
    Memory {
        base: Option<Register>,
        index: Option<Index>,
        displacement: u64,
    },
    /// Another kind of register, or no operand.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Index {
    /// `None` for a vector.
    pub register: Option<Register>,
    pub scale: u8,
}

pub struct Instruction {
    pub address: u64,
    length: u8,
    decoded: yaxpeax::Instruction,
}

/// The instructions in `bytes`, which lie at `address`. Bytes that are none come as `Opcode::Invalid`.
pub fn decode(mut bytes: &[u8], mut address: u64) -> impl Iterator<Item = Instruction> {
    let decoder = InstDecoder::default();
    iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let (mut reader, mut decoded) = (U8Reader::new(bytes), yaxpeax::Instruction::invalid());
        if decoder.decode_into(&mut decoded, &mut reader).is_err() {
            decoded = yaxpeax::Instruction::invalid();
        }
        let read: u64 = Reader::<u64, u8>::total_offset(&mut reader);
        let length = read.clamp(1, 15) as u8;
        let instruction = Instruction { address, length, decoded };
        (bytes, address) = (&bytes[length.into()..], instruction.end());
        Some(instruction)
    })
}

impl Instruction {
    pub fn opcode(&self) -> Opcode {
        self.decoded.opcode()
    }

    /// The address of the next one.
    pub fn end(&self) -> u64 {
        self.address.wrapping_add(self.length.into())
    }

    pub fn flow(&self) -> Flow {
        use Opcode::*;
        let is_direct = || {
            matches!(
                self.decoded.operand(0),
                yaxpeax::Operand::ImmediateI8 { .. } | yaxpeax::Operand::ImmediateI32 { .. }
            )
        };
        match self.opcode() {
            CALL if is_direct() => Flow::Call,
            JMP if is_direct() => Flow::Jump,
            CALL | CALLF => Flow::IndirectCall,
            JMP | JMPF => Flow::IndirectJump,
            LOOP | LOOPZ | LOOPNZ | JRCXZ | JECXZ | XBEGIN => Flow::Branch,
            RETURN | RETF | IRET | IRETD | IRETQ | SYSRET | SYSEXIT => Flow::Return,
            SYSCALL | SYSENTER | INT => Flow::Kernel,
            Invalid | UD0 | UD1 | UD2 => Flow::Fault,
            opcode if opcode.is_jcc() => Flow::Branch,
            _ => Flow::Next,
        }
    }

    /// Whether it is `int` with this number. `int3` counts.
    pub fn is_interrupt(&self, number: u8) -> bool {
        self.opcode() == Opcode::INT
            && matches!(self.operand(0), Operand::Immediate { value, .. } if value as u8 == number)
    }

    /// Whether it is what a linker or an assembler fills gaps with, and does nothing.
    pub fn is_padding(&self) -> bool {
        match self.opcode() {
            Opcode::NOP => true,
            // Two zeros.
            Opcode::ADD if self.length == 2 => {
                self.decoded.operand(0) == yaxpeax::Operand::MemDeref { base: RegSpec::rax() }
                    && self.decoded.operand(1) == yaxpeax::Operand::Register { reg: RegSpec::al() }
            }
            _ => false,
        }
    }

    pub fn operands(&self) -> impl Iterator<Item = Operand> {
        (0..self.decoded.operand_count()).map(|index| self.operand(index))
    }

    pub fn operand(&self, index: u8) -> Operand {
        use yaxpeax::Operand::*;
        if index >= self.decoded.operand_count() {
            return Operand::Other;
        }
        let (base, index, displacement) = match self.decoded.operand(index) {
            Register { reg } => {
                return self::Register::holding(reg).map_or(Operand::Other, Operand::Register);
            }
            ImmediateI8 { imm } => return self.constant(imm.into(), 1),
            ImmediateU8 { imm } => return self.constant(imm.into(), 1),
            ImmediateI16 { imm } => return self.constant(imm.into(), 2),
            ImmediateU16 { imm } => return self.constant(imm.into(), 2),
            ImmediateI32 { imm } => return self.constant(imm.into(), 4),
            ImmediateU32 { imm } => return self.constant(imm.into(), 4),
            ImmediateI64 { imm } => return self.constant(imm, 8),
            ImmediateU64 { imm } => return self.constant(imm as i64, 8),
            AbsoluteU32 { addr } => (None, None, (addr as i32).into()),
            AbsoluteU64 { addr } => (None, None, addr as i64),
            MemDeref { base } | MemDerefMasked { base, .. } => (Some(base), None, 0),
            Disp { base, disp } | DispMasked { base, disp, .. } => (Some(base), None, disp.into()),
            MemIndexScale { index, scale } | MemIndexScaleMasked { index, scale, .. } => {
                (None, Some((index, scale)), 0)
            }
            MemIndexScaleDisp { index, scale, disp }
            | MemIndexScaleDispMasked { index, scale, disp, .. } => {
                (None, Some((index, scale)), disp.into())
            }
            MemBaseIndexScale { base, index, scale }
            | MemBaseIndexScaleMasked { base, index, scale, .. } => {
                (Some(base), Some((index, scale)), 0)
            }
            MemBaseIndexScaleDisp { base, index, scale, disp }
            | MemBaseIndexScaleDispMasked { base, index, scale, disp, .. } => {
                (Some(base), Some((index, scale)), disp.into())
            }
            _ => return Operand::Other,
        };
        self.memory(base, index, displacement)
    }

    fn memory(
        &self,
        base: Option<RegSpec>,
        index: Option<(RegSpec, u8)>,
        displacement: i64,
    ) -> Operand {
        if base.is_some_and(|base| base == RegSpec::rip() || base == RegSpec::eip()) {
            return Operand::Relative(self.end().wrapping_add_signed(displacement));
        }
        let index = index.map(|(index, scale)| Index { register: Register::holding(index), scale });
        Operand::Memory {
            base: base.and_then(Register::holding),
            index,
            displacement: displacement as u64,
        }
    }

    fn constant(&self, value: i64, size: u8) -> Operand {
        if matches!(self.flow(), Flow::Call | Flow::Jump | Flow::Branch) {
            return Operand::Target(self.end().wrapping_add_signed(value));
        }
        // The decoder extends the sign even where the destination is no wider than the constant.
        let width = self.decoded.operand(0).width().unwrap_or_else(|| self.memory_size());
        let is_extended = width != size || self.opcode() == Opcode::PUSH;
        let mask = if is_extended { u64::MAX } else { u64::MAX >> (64 - 8 * size) };
        Operand::Immediate { value: value as u64 & mask, size }
    }

    /// How many bytes of memory it reads or writes, or 0 if none or if that varies.
    pub fn memory_size(&self) -> u8 {
        let size = self.decoded.mem_size().filter(|_| self.opcode() != Opcode::LEA);
        size.and_then(|size| size.bytes_size()).unwrap_or(0)
    }

    /// How far a `push` or a `pop` moves `rsp`.
    pub fn stack_slot_size(&self) -> i64 {
        let prefixes = &self.decoded.prefixes;
        if prefixes.operand_size() && !prefixes.rex().is_some_and(|rex| rex.w()) { 2 } else { 8 }
    }

    pub fn may_write_operand(&self, index: u8) -> bool {
        self.decoded.behavior().operand_access(index).is_some_and(|access| access.is_write())
    }

    /// Whether it may change any part of `register`. What a callee or the kernel does is left out.
    pub fn may_write(&self, register: Register) -> bool {
        if let Ok(accesses) = self.decoded.behavior().all_operands() {
            return accesses.iter().any(|(operand, access)| match operand {
                yaxpeax::Operand::Register { reg } => {
                    access.is_write() && Register::holding(reg) == Some(register)
                }
                _ => false,
            });
        }
        // Of an instruction that it calls complex, the decoder knows only the explicit operands.
        let is_named = |(index, operand)| {
            operand == Operand::Register(register) && self.may_write_operand(index)
        };
        let is_pointer =
            |operand| matches!(operand, Operand::Memory { base, .. } if base == Some(register));
        use Opcode::*;
        (0..).zip(self.operands()).any(is_named)
            || match self.opcode() {
                MOVS | STOS | LODS | SCAS | CMPS => {
                    self.operands().any(is_pointer)
                        || register == RCX && self.decoded.prefixes.rep_any()
                }
                RDTSC | RDPRU | RDPKRU | XGETBV => matches!(register, RAX | RDX),
                RDTSCP | ENCLU => matches!(register, RAX | RBX | RCX | RDX),
                XBEGIN | XABORT => register == RAX,
                _ => false,
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(bytes: &[u8]) -> Instruction {
        let instruction = decode(bytes, 0x1000).next().unwrap();
        assert_eq!(instruction.end(), 0x1000 + bytes.len() as u64);
        instruction
    }

    #[test]
    fn implicit_writes_are_found() {
        let written =
            |bytes| Vec::from_iter((0..16).map(Register).filter(|&it| one(bytes).may_write(it)));
        let (mov_to_ah, mul, rep_movsq) = ([0xb4, 1], [0xf7, 0xe6], [0xf3, 0x48, 0xa5]);
        let (rdtsc, endbr64) = ([0x0f, 0x31], [0xf3, 0x0f, 0x1e, 0xfa]);
        assert_eq!(written(&mov_to_ah), [RAX]);
        assert_eq!(written(&mul), [RAX, RDX]);
        assert_eq!(written(&rep_movsq), [RCX, RSI, RDI]);
        assert_eq!(written(&rdtsc), [RAX, RDX]);
        assert_eq!(written(&endbr64), []);
    }

    #[test]
    fn a_distance_counts_from_the_next_instruction() {
        assert_eq!(one(&[0xeb, 0xfe]).operand(0), Operand::Target(0x1000));
        assert_eq!(one(&[0x48, 0x8d, 0x05, 1, 0, 0, 0]).operand(1), Operand::Relative(0x1008));
    }

    #[test]
    fn any_bytes_are_decoded_to_their_end() {
        for start in 0..=u16::MAX {
            let bytes = [&start.to_be_bytes()[..], &start.to_le_bytes(), &[0x66; 20]].concat();
            let last = decode(&bytes, 0)
                .inspect(|it| _ = (it.may_write(RAX), it.operands().count()))
                .last();
            assert_eq!(last.unwrap().end(), bytes.len() as u64);
        }
    }
}

//! x86-64 instructions as the analysis needs them: each at its address, and with whole registers.

use yaxpeax_arch::{Decoder, Reader, U8Reader};
use yaxpeax_x86::Access;
pub use yaxpeax_x86::long_mode::Opcode;
use yaxpeax_x86::long_mode::{self as yaxpeax, InstDecoder, RegSpec, register_class};

const MAX_LENGTH: u64 = 15;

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

#[derive(Clone, Copy)]
pub struct Instruction {
    pub address: u64,
    length: u8,
    decoded: yaxpeax::Instruction,
}

/// Reads one instruction after another. Bytes that are none come as `Opcode::Invalid`.
pub struct Instructions<'a> {
    rest: &'a [u8],
    current: Instruction,
}

/// The instructions in `bytes`, which lie at `address`.
pub fn decode(bytes: &[u8], address: u64) -> Instructions<'_> {
    let current = Instruction { address, length: 0, decoded: yaxpeax::Instruction::invalid() };
    Instructions { rest: bytes, current }
}

impl Instructions<'_> {
    /// As `next`, but without a copy, which would slow the scan of a whole file.
    #[inline]
    pub fn advance(&mut self) -> Option<&Instruction> {
        let Self { rest, current } = self;
        if rest.is_empty() {
            return None;
        }
        let length = decode_into(&mut current.decoded, rest).unwrap_or_else(|skipped| {
            let invalid = (yaxpeax::Instruction::invalid(), skipped);
            let (stand_in, length) = unknown_vector_instruction(rest).unwrap_or(invalid);
            current.decoded = stand_in;
            length
        });
        (current.address, current.length) = (current.end(), length as u8);
        *rest = &rest[length..];
        Some(current)
    }
}

impl Iterator for Instructions<'_> {
    type Item = Instruction;

    fn next(&mut self) -> Option<Instruction> {
        self.advance().copied()
    }
}

/// Returns the instruction's length, or else how much of `bytes` to skip.
#[inline]
fn decode_into(decoded: &mut yaxpeax::Instruction, bytes: &[u8]) -> Result<usize, usize> {
    let mut reader = U8Reader::new(bytes);
    let result = InstDecoder::default().decode_into(decoded, &mut reader);
    let read = Reader::<u64, u8>::total_offset(&mut reader).clamp(1, MAX_LENGTH) as usize;
    // Data among code, such as Haskell's, has an even length. Skipping one byte would lose step.
    result.map(|()| read).or(Err(read.max(2).min(bytes.len())))
}

/// A stand-in for a VEX, XOP or EVEX instruction that the decoder lacks, and its length.
///
/// glibc has some: those on AVX-512's mask registers, and FMA4. Their layout is regular, so what
/// follows them is still found. The stand-in is an `xadd`, which changes both operands of a ModRM.
#[cold]
fn unknown_vector_instruction(bytes: &[u8]) -> Option<(yaxpeax::Instruction, usize)> {
    // The top three bits after the escape are those of a REX prefix, inverted.
    let (prefix_length, rex, map) = match *bytes {
        [0xc5, next, ..] => (2, !next >> 5 & 0b100, 1),
        [0xc4, next, ..] if matches!(next & 0x1f, 1..=3) => (3, !next >> 5, next & 0x1f),
        [0x8f, next, ..] if matches!(next & 0x1f, 8..=10) => (3, !next >> 5, next & 0x1f),
        [0x62, next, ..] if matches!(next & 0xf, 1..=6) => (4, !next >> 5, next & 0xf),
        _ => return None,
    };
    let (opcode, rest) = bytes.get(prefix_length..)?.split_first()?;
    let immediate_length = match (map, opcode) {
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3 | 8, _) => 1,
        (10, _) => 4,
        _ => 0,
    };
    let xadd = [0x48 | rex, 0x0f, 0xc1];
    let mut stand_in = yaxpeax::Instruction::invalid();
    let encoded = [&xadd, &rest[..rest.len().min(MAX_LENGTH as usize)]].concat();
    let modrm_length = decode_into(&mut stand_in, &encoded).ok()? - xadd.len();
    let length = prefix_length + 1 + modrm_length + immediate_length;
    (length <= bytes.len()).then_some((stand_in, length))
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

    #[inline(always)]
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
        use Opcode::*;
        let is_named = |(index, operand)| {
            operand == Operand::Register(register) && self.may_write_operand(index)
        };
        let is_pointer =
            |operand| matches!(operand, Operand::Memory { base, .. } if base == Some(register));
        let is_written = |(operand, access): (_, Access)| {
            matches!(operand, yaxpeax::Operand::Register { reg } if Register::holding(reg) == Some(register))
                && access.is_write()
        };
        // The decoder does not list the implicit operands of string instructions, nor of those that
        // it calls complex.
        match self.opcode() {
            MOVS | STOS | LODS | SCAS | CMPS | INS | OUTS => {
                self.operands().any(is_pointer)
                    || register == RCX && self.decoded.prefixes.rep_any()
                    || register == RAX && self.opcode() == LODS
            }
            RDTSC | RDPRU | RDPKRU | RDMSR | XGETBV => matches!(register, RAX | RDX),
            RDTSCP => matches!(register, RAX | RCX | RDX),
            ENCLU => matches!(register, RAX | RBX | RCX | RDX),
            XBEGIN => register == RAX,
            _ => match self.decoded.behavior().all_operands() {
                Ok(accesses) => accesses.iter().any(is_written),
                Err(_) => (0..).zip(self.operands()).any(is_named),
            },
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
    fn a_vector_instruction_that_the_decoder_lacks_keeps_its_length() {
        let kmovd_to_eax = one(&[0xc5, 0xfb, 0x93, 0xc0]);
        assert!(kmovd_to_eax.flow() == Flow::Next && kmovd_to_eax.may_write(RAX));
        let vfnmaddsd = one(&[0xc4, 0xe3, 0x79, 0x7b, 0x1d, 6, 0, 0, 0, 0x30]);
        assert!(vfnmaddsd.operands().any(|operand| operand == Operand::Relative(0x1010)));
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

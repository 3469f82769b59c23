//! A classic BPF interpreter, for as much as seccomp filters may use. A program only jumps
//! forwards, so it ends.

use alloc::vec::Vec;

use zerocopy::{FromBytes, IntoBytes};

use crate::abi::{Errno, Result};

/// `struct seccomp_data`, as the words that a program can load.
pub type Input = [u32; 16];

/// `struct sock_filter`
#[derive(Clone, Copy, FromBytes, IntoBytes, zerocopy::Immutable)]
#[repr(C)]
pub struct SockFilter {
    code: u16,
    if_true: u8,
    if_false: u8,
    constant: u32,
}

/// The sixteen words of scratch memory come first, and then the two registers.
const A: usize = 16;
const X: usize = 17;

#[derive(Clone, Copy)]
enum Operand {
    Constant(u32),
    Cell(usize),
    Input(usize),
}

enum Instruction {
    Copy(Operand, usize),
    /// `None` ends the program with 0, as a division by zero does.
    Compute(fn(u32, u32) -> Option<u32>, Operand),
    /// Skips the first number of instructions if the test fails, and else the second.
    Branch(fn(u32, u32) -> bool, Operand, [u32; 2]),
    Return(Operand),
}

pub struct Program {
    pub code: Vec<SockFilter>,
    instructions: Vec<Instruction>,
}

impl SockFilter {
    fn decode(self) -> Option<Instruction> {
        use Instruction::{Branch, Compute, Copy, Return};
        let (constant, index) = (Operand::Constant(self.constant), self.constant as usize);
        let scratch = (index < A).then_some(index);
        let register = if self.code & 1 == 0 { A } else { X };
        let operand = if self.code & 8 == 0 { constant } else { Operand::Cell(X) };
        let branch = |test| Branch(test, operand, [self.if_false.into(), self.if_true.into()]);
        Some(match self.code {
            0x00 | 0x01 => Copy(constant, register),
            0x20 if index.is_multiple_of(4) && index < size_of::<Input>() => {
                Copy(Operand::Input(index / 4), A)
            }
            0x60 | 0x61 => Copy(Operand::Cell(scratch?), register),
            0x80 | 0x81 => Copy(Operand::Constant(size_of::<Input>() as u32), register),
            0x02 | 0x03 => Copy(Operand::Cell(register), scratch?),
            0x07 => Copy(Operand::Cell(A), X),
            0x87 => Copy(Operand::Cell(X), A),

            0x34 if index == 0 => return None,
            0x64 | 0x74 if index >= 32 => return None,
            0x04 | 0x0c => Compute(|a, b| Some(a.wrapping_add(b)), operand),
            0x14 | 0x1c => Compute(|a, b| Some(a.wrapping_sub(b)), operand),
            0x24 | 0x2c => Compute(|a, b| Some(a.wrapping_mul(b)), operand),
            0x34 | 0x3c => Compute(u32::checked_div, operand),
            0x44 | 0x4c => Compute(|a, b| Some(a | b), operand),
            0x54 | 0x5c => Compute(|a, b| Some(a & b), operand),
            0x64 | 0x6c => Compute(|a, b| Some(a.wrapping_shl(b)), operand),
            0x74 | 0x7c => Compute(|a, b| Some(a.wrapping_shr(b)), operand),
            0x84 => Compute(|a, _| Some(a.wrapping_neg()), operand),
            0xa4 | 0xac => Compute(|a, b| Some(a ^ b), operand),

            0x05 => Branch(|_, _| true, constant, [self.constant; 2]),
            0x15 | 0x1d => branch(|a, b| a == b),
            0x25 | 0x2d => branch(|a, b| a > b),
            0x35 | 0x3d => branch(|a, b| a >= b),
            0x45 | 0x4d => branch(|a, b| a & b != 0),
            0x06 => Return(constant),
            0x16 => Return(Operand::Cell(A)),
            _ => return None,
        })
    }
}

impl Program {
    /// `BPF_MAXINSNS`
    pub const LONGEST: usize = 4096;

    pub fn new(code: &[SockFilter]) -> Result<Self> {
        let decoded = code.iter().zip((0..code.len()).rev()).map(|(encoded, following)| {
            encoded.decode().filter(|instruction| match instruction {
                Instruction::Return(_) => true,
                Instruction::Branch(.., skips) => skips.iter().all(|&it| following > it as usize),
                _ => following > 0,
            })
        });
        let instructions = decoded.collect::<Option<_>>().filter(|_| !code.is_empty());
        Ok(Self { code: code.into(), instructions: instructions.ok_or(Errno::INVAL)? })
    }

    pub fn length(&self) -> usize {
        self.code.len()
    }

    pub fn run(&self, input: &Input) -> u32 {
        let (mut cells, mut next) = ([0; X + 1], 0);
        loop {
            let value = |operand| match operand {
                Operand::Constant(value) => value,
                Operand::Cell(index) => cells[index],
                Operand::Input(index) => input[index],
            };
            match self.instructions[next] {
                Instruction::Copy(from, to) => cells[to] = value(from),
                Instruction::Compute(operation, with) => match operation(cells[A], value(with)) {
                    Some(result) => cells[A] = result,
                    None => return 0,
                },
                Instruction::Branch(test, with, skips) => {
                    next += skips[usize::from(test(cells[A], value(with)))] as usize;
                }
                Instruction::Return(operand) => return value(operand),
            }
            next += 1;
        }
    }
}

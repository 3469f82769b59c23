//! One instruction backwards: where a value was before it.

use super::term::{Operation, Term, Value};
use crate::x86::{Flow, Index, Instruction, Opcode, Operand, R11, RAX, RCX, RSP, Register};

/// What `term` was before `instruction`: one of two things, which are mostly the same.
pub fn back(instruction: &Instruction, term: Term) -> [Term; 2] {
    let earlier = match term.value {
        Value::In(register) if writes(instruction, register) => arithmetic(instruction, register)
            .unwrap_or_else(|| written_value(instruction, register).map(Term::new)),
        Value::Stacked(base, offset) => [Term::new(back_on_stack(instruction, base, offset)); 2],
        _ => return [term; 2],
    };
    earlier.map(|earlier| term.coming_from(earlier))
}

pub fn writes(instruction: &Instruction, register: Register) -> bool {
    match instruction.flow() {
        _ if instruction.opcode() == Opcode::SYSCALL => matches!(register, RAX | RCX | R11),
        Flow::Call | Flow::IndirectCall => !register.is_callee_saved(),
        Flow::Kernel if instruction.opcode() == Opcode::SYSENTER => !register.is_callee_saved(),
        Flow::Kernel => false,
        _ => instruction.may_write(register),
    }
}

/// A store through any other pointer is taken to miss the slot, unless its address was taken.
fn back_on_stack(instruction: &Instruction, base: Register, offset: i32) -> Value {
    let here = Value::Stacked(base, offset);
    if writes(instruction, base) {
        let slot = instruction.stack_slot_size();
        return match (instruction.opcode(), operand(instruction, 1)) {
            (Opcode::PUSH, _) if offset == 0 => operand(instruction, 0),
            (Opcode::PUSH, _) if base == RSP => Value::stacked(base, offset, -slot),
            (Opcode::POP, _) if base == RSP => Value::stacked(base, offset, slot),
            (Opcode::ADD, Value::Known(size)) => Value::stacked(base, offset, size as i64),
            (Opcode::SUB, Value::Known(size)) => {
                Value::stacked(base, offset, (size as i64).wrapping_neg())
            }
            (Opcode::MOV, Value::In(from)) => Value::stacked(from, offset, 0),
            (Opcode::LEA, Value::Stacked(from, distance)) => {
                Value::stacked(from, offset, distance.into())
            }
            _ => Value::Unknown,
        };
    }
    if instruction.opcode() == Opcode::LEA {
        return if operand(instruction, 1) == here { Value::Unknown } else { here };
    }
    let Value::Stacked(target_base, start) = operand(instruction, 0) else { return here };
    let target = start..start + i32::from(instruction.memory_size());
    if target_base != base || !target.contains(&offset) {
        return here;
    }
    match instruction.opcode() {
        Opcode::MOV if start == offset => operand(instruction, 1),
        _ if instruction.may_write_operand(0) => Value::Unknown,
        _ => here,
    }
}

/// What `register` gets from arithmetic on one register and constants.
fn arithmetic(instruction: &Instruction, register: Register) -> Option<[Term; 2]> {
    use Operation::{Add, And, Multiply, Or, Xor};
    let old = Term::new(Some(operand(instruction, 0)).filter(|&it| it == Value::In(register))?);
    let constant = match instruction.operand(1) {
        Operand::Immediate { value, .. } => Some(value as i32),
        _ => None,
    };
    let negated = constant.map(i32::wrapping_neg);
    let term = match instruction.opcode() {
        Opcode::ADD => old.then(Add(constant?)),
        Opcode::SUB => old.then(Add(negated?)),
        Opcode::AND => old.then(And(constant?)),
        Opcode::OR => old.then(Or(constant?)),
        Opcode::XOR => old.then(Xor(constant?)),
        Opcode::SHL => old.then(Multiply(1_i32.checked_shl(constant? as u32)?)),
        Opcode::NEG => old.then(Multiply(-1)),
        Opcode::INC => old.then(Add(1)),
        Opcode::DEC => old.then(Add(-1)),
        // The carry may be either.
        Opcode::ADC => {
            return constant.map(|it| [it, it.wrapping_add(1)].map(|it| old.then(Add(it))));
        }
        Opcode::SBB => {
            return negated.map(|it| [it, it.wrapping_sub(1)].map(|it| old.then(Add(it))));
        }
        Opcode::LEA => {
            let Operand::Memory { base, index, displacement } = instruction.operand(1) else {
                return None;
            };
            let (source, factor) = match (base, index) {
                (base, None) => (base?, 1),
                (None, Some(Index { register, scale })) => (register?, scale),
                (base, Some(Index { register, scale })) if base == register => (base?, scale + 1),
                _ => return None,
            };
            Term::new(Value::In(source))
                .then(Multiply(factor.into()))
                .then(Add(displacement as i32))
        }
        _ => return None,
    };
    Some([term; 2])
}

fn written_value(instruction: &Instruction, register: Register) -> [Value; 2] {
    use Opcode::*;
    let (target, source) = (operand(instruction, 0), operand(instruction, 1));

    let value = match instruction.opcode() {
        CDQE => Value::In(register),
        XCHG if source == Value::In(register) => target,
        _ if target != Value::In(register) => Value::Unknown,
        // Widths are ignored: a move of a low byte comes with one that clears the rest.
        MOV | MOVSXD | MOVZX | XCHG => source,
        XOR | SUB if source == target => Value::Known(0),
        POP => Value::Stacked(RSP, 0),
        LEA if let Operand::Relative(address) = instruction.operand(1) => Value::Known(address),
        opcode if opcode.is_cmovcc() => return [target, source],
        opcode if opcode.is_setcc() => return [0, 1].map(Value::Known),
        SBB if source == target => return [0, u64::MAX].map(Value::Known),
        _ => Value::Unknown,
    };
    [value; 2]
}

fn operand(instruction: &Instruction, index: u8) -> Value {
    match instruction.operand(index) {
        Operand::Register(register) => Value::In(register),
        Operand::Memory { base: Some(base), index: None, displacement } => {
            Value::stacked(base, 0, displacement as i64)
        }
        Operand::Immediate { value, .. } => Value::Known(value),
        _ => Value::Unknown,
    }
}

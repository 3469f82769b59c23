//! One instruction backwards: where a value was before it.

use iced_x86::{
    Code, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::term::{Operation, Term, Value};

pub struct Stepper(InstructionInfoFactory);

impl Stepper {
    pub fn new() -> Self {
        Self(InstructionInfoFactory::new())
    }

    /// What `term` was before `instruction`: one of two things, which are mostly the same.
    pub fn back(&mut self, instruction: &Instruction, term: Term) -> [Term; 2] {
        let earlier = match term.value {
            Value::In(register) if self.writes(instruction, register) => {
                arithmetic(instruction, register)
                    .unwrap_or_else(|| written_value(instruction, register).map(Term::new))
            }
            Value::Stacked(base, offset) => {
                [Term::new(self.back_on_stack(instruction, base, offset)); 2]
            }
            _ => return [term; 2],
        };
        earlier.map(|earlier| term.coming_from(earlier))
    }

    pub fn writes(&mut self, instruction: &Instruction, register: Register) -> bool {
        use Register::{R12, R13, R14, R15, RAX, RBP, RBX, RCX, RSP};
        match instruction.flow_control() {
            _ if instruction.code() == Code::Syscall => {
                [RAX, RCX, Register::R11].contains(&register)
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                ![RBX, RBP, RSP, R12, R13, R14, R15].contains(&register)
            }
            _ => (self.0.info(instruction).used_registers().iter())
                .any(|it| it.register().full_register() == register && is_write(it.access())),
        }
    }

    /// A store through any other pointer is taken to miss the slot, unless its address was taken.
    fn back_on_stack(&mut self, instruction: &Instruction, base: Register, offset: i32) -> Value {
        let here = Value::Stacked(base, offset);
        if self.writes(instruction, base) {
            let moved = i64::from(instruction.stack_pointer_increment());
            return match (instruction.mnemonic(), operand(instruction, 1)) {
                (Mnemonic::Push, _) if offset == 0 => operand(instruction, 0),
                (Mnemonic::Push | Mnemonic::Pop, _) if base == Register::RSP => {
                    Value::stacked(base, offset, moved)
                }
                (Mnemonic::Add, Value::Known(size)) => Value::stacked(base, offset, size as i64),
                (Mnemonic::Sub, Value::Known(size)) => {
                    Value::stacked(base, offset, (size as i64).wrapping_neg())
                }
                (Mnemonic::Mov, Value::In(from)) => Value::stacked(from, offset, 0),
                (Mnemonic::Lea, Value::Stacked(from, distance)) => {
                    Value::stacked(from, offset, distance.into())
                }
                _ => Value::Unknown,
            };
        }
        if instruction.mnemonic() == Mnemonic::Lea {
            return if operand(instruction, 1) == here { Value::Unknown } else { here };
        }
        let Value::Stacked(target_base, start) = operand(instruction, 0) else { return here };
        let target = start..start + instruction.memory_size().size() as i32;
        if target_base != base || !target.contains(&offset) {
            return here;
        }
        match instruction.mnemonic() {
            Mnemonic::Mov if start == offset => operand(instruction, 1),
            _ if is_write(self.0.info(instruction).op0_access()) => Value::Unknown,
            _ => here,
        }
    }
}

/// What `register` gets from arithmetic on one register and constants.
fn arithmetic(instruction: &Instruction, register: Register) -> Option<[Term; 2]> {
    use Operation::{Add, And, Multiply, Or, Xor};
    let old = Term::new(Some(operand(instruction, 0)).filter(|&it| it == Value::In(register))?);
    let constant = instruction.try_immediate(1).ok().map(|constant| constant as i32);
    let negated = constant.map(i32::wrapping_neg);
    let term = match instruction.mnemonic() {
        Mnemonic::Add => old.then(Add(constant?)),
        Mnemonic::Sub => old.then(Add(negated?)),
        Mnemonic::And => old.then(And(constant?)),
        Mnemonic::Or => old.then(Or(constant?)),
        Mnemonic::Xor => old.then(Xor(constant?)),
        Mnemonic::Shl => old.then(Multiply(1_i32.checked_shl(constant? as u32)?)),
        Mnemonic::Neg => old.then(Multiply(-1)),
        Mnemonic::Inc => old.then(Add(1)),
        Mnemonic::Dec => old.then(Add(-1)),
        // The carry may be either.
        Mnemonic::Adc => {
            return constant.map(|it| [it, it.wrapping_add(1)].map(|it| old.then(Add(it))));
        }
        Mnemonic::Sbb => {
            return negated.map(|it| [it, it.wrapping_sub(1)].map(|it| old.then(Add(it))));
        }
        Mnemonic::Lea => {
            let scale = instruction.memory_index_scale() as i32;
            let (source, factor) = match (instruction.memory_base(), instruction.memory_index()) {
                (base, Register::None) => (base, 1),
                (Register::None, index) => (index, scale),
                (base, index) => ((base == index).then_some(base)?, scale + 1),
            };
            let source = Term::new(Value::In(source.is_gpr().then_some(source)?.full_register()));
            source.then(Multiply(factor)).then(Add(instruction.memory_displacement32() as i32))
        }
        _ => return None,
    };
    Some([term; 2])
}

fn written_value(instruction: &Instruction, register: Register) -> [Value; 2] {
    use Mnemonic::*;
    let (target, source) = (operand(instruction, 0), operand(instruction, 1));

    let value = match instruction.mnemonic() {
        Cdqe => Value::In(register),
        Xchg if source == Value::In(register) => target,
        _ if target != Value::In(register) => Value::Unknown,
        // Widths are ignored: a move of a low byte comes with one that clears the rest.
        Mov | Movsxd | Movzx | Xchg => source,
        Xor | Sub if source == target => Value::Known(0),
        Pop => Value::Stacked(Register::RSP, 0),
        Lea if instruction.is_ip_rel_memory_operand() => {
            Value::Known(instruction.ip_rel_memory_address())
        }
        Cmova | Cmovae | Cmovb | Cmovbe | Cmove | Cmovg | Cmovge | Cmovl | Cmovle | Cmovne
        | Cmovns | Cmovs => return [target, source],
        Seta | Setae | Setb | Setbe | Sete | Setg | Setge | Setl | Setle | Setne | Setns | Sets => {
            return [0, 1].map(Value::Known);
        }
        Sbb if source == target => return [0, u64::MAX].map(Value::Known),
        _ => Value::Unknown,
    };
    [value; 2]
}

fn operand(instruction: &Instruction, index: u32) -> Value {
    if index >= instruction.op_count() {
        return Value::Unknown;
    }
    match instruction.op_kind(index) {
        OpKind::Register if instruction.op_register(index).is_gpr() => {
            Value::In(instruction.op_register(index).full_register())
        }
        OpKind::Memory if instruction.memory_index() == Register::None => {
            Value::stacked(instruction.memory_base(), 0, instruction.memory_displacement64() as i64)
        }
        _ => instruction.try_immediate(index).map_or(Value::Unknown, Value::Known),
    }
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::{CondWrite, ReadCondWrite, ReadWrite, Write};
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

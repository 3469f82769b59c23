//! What is known of a value partway through a walk.

use crate::x86::{RBP, RSP, Register};

/// No frame worth following is larger. The limit ends a walk round a loop that moves the stack.
const MAX_OFFSET: u64 = 1 << 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Value {
    /// It is in a register, of 64 bits.
    In(Register),
    /// It is in memory, this far from where `rsp` or `rbp` points.
    Stacked(Register, i32),
    Known(u64),
    Unknown,
}

impl Value {
    /// What is at `distance` beyond `offset` from `base`.
    pub fn stacked(base: Register, offset: i32, distance: i64) -> Self {
        match (base, distance.saturating_add(offset.into())) {
            (RSP | RBP, offset) if offset.unsigned_abs() < MAX_OFFSET => {
                Self::Stacked(base, offset as i32)
            }
            _ => Self::Unknown,
        }
    }

    pub fn is_settled(self) -> bool {
        matches!(self, Self::Known(_) | Self::Unknown)
    }
}

/// Arithmetic with a constant, by which compilers choose between two numbers without a branch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    Add(i32),
    Multiply(i32),
    And(i32),
    Or(i32),
    Xor(i32),
}

impl Operation {
    fn apply(self, number: u64) -> u64 {
        match self {
            Self::Add(constant) => number.wrapping_add(constant as u64),
            Self::Multiply(constant) => number.wrapping_mul(constant as u64),
            Self::And(constant) => number & constant as u64,
            Self::Or(constant) => number | constant as u64,
            Self::Xor(constant) => number ^ constant as u64,
        }
    }
}

/// A value, and what is done to it on its way to the start of the walk.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Term {
    pub value: Value,
    /// In the order in which they run. More are not followed, since they may be a loop's.
    operations: [Option<Operation>; 3],
}

impl Term {
    pub fn new(value: Value) -> Self {
        Self { value, operations: [None; 3] }
    }

    pub fn then(mut self, operation: Operation) -> Self {
        match (self.value, self.operations.iter_mut().find(|it| it.is_none())) {
            (Value::Known(number), _) => Self::new(Value::Known(operation.apply(number))),
            (Value::Unknown, _) | (_, None) => Self::new(Value::Unknown),
            (_, Some(free)) => {
                *free = Some(operation);
                self
            }
        }
    }

    /// The same, with `origin` in place of its value.
    pub fn coming_from(self, origin: Self) -> Self {
        self.operations.into_iter().flatten().fold(origin, Self::then)
    }

    /// What a callee's term was before the call pushed its return address.
    pub fn before_call(self) -> Self {
        match self.value {
            Value::Stacked(base @ RSP, offset) => {
                self.coming_from(Self::new(Value::stacked(base, offset, -8)))
            }
            _ => self,
        }
    }
}

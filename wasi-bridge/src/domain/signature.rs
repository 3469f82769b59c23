//! The type of an entry point, in a form that can be compared between engines.

use std::fmt;

use wasmtime::{FuncType, ValRaw, ValType};

/// The most parameters, and the most results, of an entry point.
pub const MAX_VALUES: usize = 16;

/// A letter for each value: `i` for i32, `l` for i64, `f` for f32 and `d` for f64.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    pub params: String,
    pub results: String,
}

impl Signature {
    /// `None` unless it takes and gives only numbers. A reference means nothing in another store.
    pub fn of(function: &FuncType) -> Option<Self> {
        Some(Self { params: letters(function.params())?, results: letters(function.results())? })
    }

    /// Only an i64 can be a capability.
    pub fn may_carry_capabilities(&self) -> bool {
        self.params.contains('l') || self.results.contains('l')
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.params, self.results)
    }
}

fn letters(types: impl ExactSizeIterator<Item = ValType>) -> Option<String> {
    (types.len() <= MAX_VALUES).then_some(())?;
    let letter = |kind| match kind {
        ValType::I32 => Some('i'),
        ValType::I64 => Some('l'),
        ValType::F32 => Some('f'),
        ValType::F64 => Some('d'),
        ValType::V128 | ValType::Ref(_) => None,
    };
    types.map(letter).collect()
}

/// The i64s among `values`, whose types are `letters`.
pub fn i64_values<'a>(letters: &'a str, values: &'a [ValRaw]) -> impl Iterator<Item = u64> + 'a {
    letters.bytes().zip(values).filter(|(letter, _)| *letter == b'l').map(|(_, it)| it.get_u64())
}

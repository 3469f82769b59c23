//! `--invoke`: calls an export with the guest's arguments, and prints its results, as
//! `wasmtime run` does.

use std::num::ParseIntError;

use libos_base::abi::fs::Fd;
use wasmtime::{FuncType, Val, ValType};

use crate::memory::Span;
use crate::message::quoted;
use crate::syscalls::Syscalls;
use crate::{Kernel, LoadError};

/// The parameters, from the first of `words`. A WASI guest can still read all of them.
pub fn arguments(name: &str, ty: &FuncType, words: &[Vec<u8>]) -> Result<Vec<Val>, LoadError> {
    let refuse = |why: String| LoadError::Arguments { name: name.into(), why };
    if words.len() < ty.params().len() {
        let (wanted, given) = (ty.params().len(), words.len());
        return Err(refuse(format!("its parameters are {wanted}, and its arguments {given}")));
    }
    let argument = |(ty, word): (ValType, &Vec<u8>)| {
        let word = String::from_utf8_lossy(word);
        parse(&ty, &word).ok_or_else(|| refuse(format!("{} is not of type {ty}", quoted(&word))))
    };
    ty.params().zip(words).map(argument).collect()
}

fn parse(ty: &ValType, word: &str) -> Option<Val> {
    match ty {
        ValType::I32 => integer(word, i32::from_str_radix).map(Val::I32),
        ValType::I64 => integer(word, i64::from_str_radix).map(Val::I64),
        ValType::F32 => word.parse::<f32>().ok().map(Val::from),
        ValType::F64 => word.parse::<f64>().ok().map(Val::from),
        ValType::V128 | ValType::Ref(_) => None,
    }
}

fn integer<T>(word: &str, read: fn(&str, u32) -> Result<T, ParseIntError>) -> Option<T> {
    let hexadecimal = word.strip_prefix("0x").or(word.strip_prefix("0X"));
    hexadecimal.map_or_else(|| read(word, 10), |digits| read(digits, 16)).ok()
}

/// Writes a line for each result to the guest's standard output.
pub fn print(kernel: &impl Kernel, results: &[Val]) -> wasmtime::Result<()> {
    let line = |value: &Val| match value {
        Val::I32(value) => format!("{value}\n"),
        Val::I64(value) => format!("{value}\n"),
        Val::F32(bits) => format!("{}\n", f32::from_bits(*bits)),
        Val::F64(bits) => format!("{}\n", f64::from_bits(*bits)),
        Val::V128(value) => format!("{}\n", value.as_u128()),
        reference if reference.ref_().is_some_and(|it| it.is_null()) => "<null>\n".into(),
        _ => "<reference>\n".into(),
    };
    let mut text = results.iter().map(line).collect::<String>().into_bytes();
    // SAFETY: the vector outlives the span, and is not used meanwhile.
    let mut rest = unsafe { Span::of_native(text.as_mut_ptr(), text.len()) };
    while !rest.is_empty() {
        let written = kernel.write(Fd(1), rest);
        rest = rest
            .skip(written.map_err(|it| wasmtime::format_err!("cannot print: {it:?}"))? as usize);
    }
    Ok(())
}

//! Calls through a function pointer of another type, which trap in wasm and work on x86-64.
//!
//! An indirect call tests the callee's type anyway. Here a failed test leads to an adapter, which
//! does as the System V ABI would: the callee takes the caller's integer arguments in order, and its
//! floating-point ones in order. Those that are missing are zero, and so is a missing result.
//!
//! Each caller's type has one adapter, which widens the arguments to those "registers". All adapters
//! call one dispatcher, which has a case for each callee's type. So the code that is added grows
//! with the sum of the two, and not with their product.

use std::collections::{BTreeSet, HashMap};
use std::iter;

use wasm_encoder::{BlockType, Function, HeapType, InstructionSink, RefType, ValType};
use wasmparser::FuncType;

use super::module_info::ModuleInfo;
use super::sections::Sections;

/// How many arguments of each class are passed. A callee that takes more is not adapted.
const REGISTERS: u32 = 12;

pub struct Casts<'a> {
    info: &'a ModuleInfo<'a>,
    dispatcher: Option<u32>,
    by_type: HashMap<u32, CallSite>,
}

/// What the indirect calls of one type share.
#[derive(Clone, Copy)]
struct CallSite {
    /// From the arguments and the callee to the result.
    call_type: u32,
    /// From the arguments and the callee to the same.
    mismatch_type: u32,
    adapter: u32,
}

impl<'a> Casts<'a> {
    pub fn new(info: &'a ModuleInfo<'a>, sections: &mut Sections) -> Self {
        let has_pointers =
            info.table.is_some_and(|it| it.element_type == wasmparser::RefType::FUNCREF);
        let dispatcher = has_pointers.then(|| add_dispatcher(info, sections));
        Self { info, dispatcher, by_type: HashMap::new() }
    }

    /// Adds to `body` what replaces a `call_indirect` of the type `ty`, unless that is not C's.
    pub fn emit_call(
        &mut self,
        ty: u32,
        is_tail: bool,
        sections: &mut Sections,
        body: &mut Vec<u8>,
    ) -> bool {
        let Some((dispatcher, signature)) = self.dispatcher.zip(self.info.c_type(ty)) else {
            return false;
        };
        let site = *self
            .by_type
            .entry(ty)
            .or_insert_with(|| CallSite::add(signature, dispatcher, sections));
        let mut code = InstructionSink::new(body);
        code.table_get(0).block(BlockType::FunctionType(site.call_type));
        code.block(BlockType::FunctionType(site.mismatch_type));
        code.br_on_cast_fail(
            0,
            RefType::FUNCREF,
            RefType { nullable: false, heap_type: HeapType::Concrete(ty) },
        );
        if is_tail {
            code.return_call_ref(ty).end().return_call(site.adapter).end().unreachable();
        } else {
            code.call_ref(ty).br(1).end().call(site.adapter).end();
        }
        true
    }
}

impl CallSite {
    fn add(signature: &FuncType, dispatcher: u32, sections: &mut Sections) -> Self {
        let (params, results) = (numbers(signature.params()), numbers(signature.results()));
        let mut body = Function::new([(2, ValType::I64)]);
        let mut code = body.instructions();
        let callee = params.len() as u32;
        code.local_get(callee);
        for class in [Class::Integer, Class::Float] {
            let mut arguments = (0..).zip(&params).filter(|(_, ty)| Class::of(**ty) == class);
            for _ in 0..REGISTERS {
                match arguments.next() {
                    Some((local, &ty)) => widen(code.local_get(local), ty),
                    None => _ = code.i64_const(0),
                }
            }
        }
        code.call(dispatcher).local_set(callee + 2).local_set(callee + 1);
        if let [result] = results[..] {
            narrow(code.local_get(callee + 1 + Class::of(result) as u32), result);
        }
        code.end();

        let params = [&params[..], &[ValType::FUNCREF]].concat();
        let call_type = sections.add_type(&params, &results);
        let mismatch_type = sections.add_type(&params, &params);
        Self { call_type, mismatch_type, adapter: sections.add_function(call_type, body) }
    }
}

/// Adds the function from a callee and the registers of each class to a result of each class.
fn add_dispatcher(info: &ModuleInfo, sections: &mut Sections) -> u32 {
    let types = info.address_taken.iter().filter_map(|&it| info.functions.get(it as usize));
    let mut body = Function::new([]);
    let mut code = body.instructions();
    for ty in types.copied().collect::<BTreeSet<_>>() {
        let Some(signature) = info.c_type(ty) else { continue };
        let (params, results) = (numbers(signature.params()), numbers(signature.results()));
        let mut registers = [0, 1].map(|class| (1 + class * REGISTERS..).take(REGISTERS as usize));
        let locals = params.iter().map(|&ty| registers[Class::of(ty) as usize].next());
        let Some(locals) = locals.collect::<Option<Vec<_>>>() else { continue };

        code.local_get(0).ref_test_non_null(HeapType::Concrete(ty)).if_(BlockType::Empty);
        let class = results.first().map(|&result| Class::of(result));
        if class != Some(Class::Integer) {
            code.i64_const(0);
        }
        iter::zip(locals, params).for_each(|(local, ty)| narrow(code.local_get(local), ty));
        code.local_get(0).ref_cast_non_null(HeapType::Concrete(ty)).call_ref(ty);
        results.iter().for_each(|&result| widen(&mut code, result));
        if class != Some(Class::Float) {
            code.i64_const(0);
        }
        code.return_().end();
    }
    // Each of these traps, with the reason.
    code.local_get(0).ref_as_non_null().ref_cast_non_null(HeapType::Abstract {
        shared: false,
        ty: wasm_encoder::AbstractHeapType::NoFunc,
    });
    code.unreachable().end();

    let registers = [ValType::I64; 2 * REGISTERS as usize];
    let ty = sections.add_type(&[&[ValType::FUNCREF], &registers[..]].concat(), &[ValType::I64; 2]);
    sections.add_function(ty, body)
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Integer,
    Float,
}

impl Class {
    fn of(ty: ValType) -> Self {
        if matches!(ty, ValType::F32 | ValType::F64) { Self::Float } else { Self::Integer }
    }
}

/// The types of a [C function's](ModuleInfo::c_type) parameters or results, for the encoder.
fn numbers(types: &[wasmparser::ValType]) -> Vec<ValType> {
    let convert = |ty: &_| match ty {
        wasmparser::ValType::I32 => ValType::I32,
        wasmparser::ValType::F32 => ValType::F32,
        wasmparser::ValType::F64 => ValType::F64,
        _ => ValType::I64,
    };
    types.iter().map(convert).collect()
}

/// Turns a value into the bits of a register.
fn widen(code: &mut InstructionSink, ty: ValType) {
    match ty {
        ValType::I32 => code.i64_extend_i32_u(),
        ValType::F32 => code.i32_reinterpret_f32().i64_extend_i32_u(),
        ValType::F64 => code.i64_reinterpret_f64(),
        _ => code,
    };
}

fn narrow(code: &mut InstructionSink, ty: ValType) {
    match ty {
        ValType::I32 => code.i32_wrap_i64(),
        ValType::F32 => code.i32_wrap_i64().f32_reinterpret_i32(),
        ValType::F64 => code.f64_reinterpret_i64(),
        _ => code,
    };
}

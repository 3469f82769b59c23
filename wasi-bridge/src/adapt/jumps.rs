//! `setjmp` and `longjmp`, which WALI's C library imports and no host function can provide.
//!
//! `longjmp` becomes a function that throws an exception. Each function that calls `setjmp` becomes
//! [resumable]: it catches that exception, and returns from `setjmp` again.

use std::collections::HashMap;

use wasm_encoder::{BlockType, BranchHints, Function, MemArg, ValType};
use wasmparser::{FuncType, Result, ValidPayload, Validator, WasmFeatures};

use super::module_info::ModuleInfo;
use super::resumable;
use super::sections::Sections;

/// The start of a `jmp_buf`.
pub mod jmp_buf {
    /// An `i64` that names one call of the function which has called `setjmp`.
    pub const FRAME: u32 = 0;
    /// Which of that function's calls of `setjmp` it was.
    pub const SITE: u32 = 8;
    pub const STACK_POINTER: u32 = 12;
    /// Nonzero if the import `sigsetjmp` has filled in [`MASK`], for the import `longjmp` to restore.
    pub const HAS_MASK: u32 = 16;
    pub const MASK: u32 = 24;
}

/// What the functions of one module share.
pub struct Jumps {
    /// The exception's tag, and a block type whose results are its payload: frame, site and value.
    pub tag: u32,
    pub payload: u32,
    /// The global that counts frames.
    pub frames: u32,
    /// By import: a function of its arguments, a frame and a site.
    pub setjmps: HashMap<u32, u32>,
    /// By import: a function of the same type.
    pub longjmps: HashMap<u32, u32>,
}

/// `None` for a module that never jumps.
pub fn rewrite(binary: &[u8], info: &ModuleInfo) -> Result<Option<Vec<u8>>> {
    let import = |name: &str, params: usize, results: usize| {
        let ints = |count| vec![wasmparser::ValType::I32; count];
        let signature = FuncType::new(ints(params), ints(results));
        let has_signature =
            |&it: &u32| info.c_type(info.functions[it as usize]) == Some(&signature);
        info.wali_import(name).filter(has_signature)
    };
    let longjmps: Vec<_> =
        ["longjmp", "_longjmp"].iter().filter_map(|it| import(it, 2, 0)).collect();
    if longjmps.is_empty() {
        return Ok(None);
    }

    let mut sections = Sections::of(binary, info)?;
    let payload = [ValType::I64, ValType::I32, ValType::I32];
    let mut jumps = Jumps {
        tag: sections.add_tag(&payload),
        payload: sections.add_type(&[], &payload),
        frames: sections.add_global(ValType::I64),
        setjmps: HashMap::new(),
        longjmps: HashMap::new(),
    };
    for (name, params) in [("setjmp", 1), ("_setjmp", 1), ("sigsetjmp", 2)] {
        if let Some(import) = import(name, params, 1) {
            jumps.setjmps.insert(import, add_setjmp(info, &mut sections, import, params));
        }
    }
    for import in longjmps {
        jumps.longjmps.insert(import, add_longjmp(info, &mut sections, import, jumps.tag));
    }

    let (mut validator, mut bodies) =
        (Validator::new_with_features(WasmFeatures::all()), Vec::new());
    for payload in wasmparser::Parser::new(0).parse_all(binary) {
        if let ValidPayload::Func(function, body) = validator.payload(&payload?)? {
            let rewritten = resumable::rewrite(&jumps, info, function, &body)?;
            bodies.push(rewritten.unwrap_or_else(|| body.as_bytes().to_vec()));
        }
    }
    sections.set_code(&bodies, BranchHints::new());
    Ok(Some(sections.finish()))
}

fn add_setjmp(info: &ModuleInfo, sections: &mut Sections, import: u32, params: usize) -> u32 {
    let (buffer, frame, site) = (0, params as u32, params as u32 + 1);
    let mut body = Function::new([]);
    let mut code = body.instructions();
    code.local_get(buffer).local_get(frame).i64_store(field(jmp_buf::FRAME));
    code.local_get(buffer).local_get(site).i32_store(field(jmp_buf::SITE));
    code.local_get(buffer).i32_const(0).i32_store(field(jmp_buf::HAS_MASK));
    if let Some(global) = info.stack_pointer {
        code.local_get(buffer).global_get(global).i32_store(field(jmp_buf::STACK_POINTER));
    }
    if params == 2 {
        let saves_mask = 1;
        code.local_get(saves_mask).if_(BlockType::Empty);
        code.local_get(buffer).local_get(saves_mask).call(import).drop().end();
    }
    code.end();
    let params = [&[ValType::I32; 2][..params], &[ValType::I64, ValType::I32]].concat();
    let ty = sections.add_type(&params, &[]);
    sections.add_function(ty, body)
}

fn add_longjmp(info: &ModuleInfo, sections: &mut Sections, import: u32, tag: u32) -> u32 {
    let (buffer, value) = (0, 1);
    let mut body = Function::new([]);
    let mut code = body.instructions();
    code.local_get(buffer).i32_load(field(jmp_buf::HAS_MASK)).if_(BlockType::Empty);
    code.local_get(buffer).local_get(value).call(import).end();
    code.local_get(buffer).i64_load(field(jmp_buf::FRAME));
    code.local_get(buffer).i32_load(field(jmp_buf::SITE));
    // A value of 0 is returned as 1.
    code.local_get(value).local_get(value).i32_eqz().i32_or();
    if let Some(global) = info.stack_pointer {
        code.local_get(buffer).i32_load(field(jmp_buf::STACK_POINTER)).global_set(global);
    }
    code.throw(tag).end();
    sections.add_function(info.functions[import as usize], body)
}

fn field(offset: u32) -> MemArg {
    MemArg { offset: offset.into(), align: 0, memory_index: 0 }
}

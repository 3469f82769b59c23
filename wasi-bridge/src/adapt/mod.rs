//! Rewrites a WALI module before it is compiled, so that C behaves in it as on Linux.
//!
//! WALI passes functions as indices of a table that the module does not export, and has threads
//! share a memory that the module itself defines, so those become exports and an import. The code
//! gets [`setjmp` and `longjmp`](jumps), [adapters](casts) for calls through cast function pointers,
//! and [safepoints] for signal handlers. All that is added comes last in its index space, so no index changes.

mod casts;
mod code;
mod jumps;
mod module_info;
mod resumable;
mod safepoints;
mod sections;

use std::borrow::Cow;

use wasm_encoder::{Encode, ExportKind, SectionId};
use wasmparser::{Operator, Result, TypeRef};

#[cfg(feature = "engine")]
pub use self::jumps::jmp_buf;
use self::module_info::ModuleInfo;
use self::sections::Sections;

/// The name under which a guest imports WALI's functions.
pub const WALI: &str = "wali";
/// The export that is added for the first table.
pub const FUNCTIONS: &str = "clathra:functions";
/// The export that is added for C's stack pointer.
pub const STACK_POINTER: &str = "clathra:stack-pointer";
/// The export that is added for the global that safepoints test.
pub const SIGNAL_PENDING: &str = "clathra:signal-pending";

/// How the binary format marks an import as a memory.
const MEMORY_IMPORT: u8 = 2;
/// How it marks a memory as shared, in the first byte of its type.
const SHARED_FLAG: u8 = 2;

/// The module as the engine must have it. One that does not parse stays as it is, for the compiler
/// to say what is wrong with it.
pub fn adapt(binary: &[u8]) -> Cow<'_, [u8]> {
    let info = ModuleInfo::of(binary).ok();
    let info = info.filter(|info| info.imports.iter().any(|import| import.module == WALI));
    let adapted = |info: ModuleInfo| match jumps::rewrite(binary, &info)? {
        Some(binary) => rewrite(&binary, &ModuleInfo::of(&binary)?),
        None => rewrite(binary, &info),
    };
    info.and_then(|info| adapted(info).ok()).map_or(binary.into(), Cow::from)
}

fn rewrite(binary: &[u8], info: &ModuleInfo) -> Result<Vec<u8>> {
    let mut sections = Sections::of(binary, info)?;
    if info.table.is_some() {
        sections.export(FUNCTIONS, ExportKind::Table, 0);
    }
    if let Some(index) = info.stack_pointer {
        sections.export(STACK_POINTER, ExportKind::Global, index);
    }

    if let [memory] = info.memories[..]
        && memory.shared
        && !info.imports.iter().any(|import| matches!(import.ty, TypeRef::Memory(_)))
    {
        if info.wali_import("__wasm_thread_spawn").is_some() {
            import_memory(&mut sections);
        } else if !waits(info)? {
            // Each function would load the base of a shared memory through one more pointer.
            let mut entry = sections.remove(SectionId::Memory);
            entry[0] &= !SHARED_FLAG;
            sections.append(SectionId::Memory, &entry);
        }
    }

    code::rewrite(info, &mut sections)?;
    Ok(sections.finish())
}

/// The last import of a kind has the index that the first definition had.
fn import_memory(sections: &mut Sections) {
    let mut entry = Vec::new();
    WALI.encode(&mut entry);
    "memory".encode(&mut entry);
    entry.push(MEMORY_IMPORT);
    entry.extend(sections.remove(SectionId::Memory));
    sections.append(SectionId::Import, &entry);
}

/// Whether a function has `memory.atomic.wait`, which needs a shared memory. In the start function
/// that LLVM's linker writes, only a second thread reaches it.
fn waits(info: &ModuleInfo) -> Result<bool> {
    let bodies = (info.first_defined()..).zip(&info.bodies);
    for (_, body) in bodies.filter(|&(index, _)| Some(index) != info.start) {
        for operator in body.get_operators_reader()? {
            if let Operator::MemoryAtomicWait32 { .. } | Operator::MemoryAtomicWait64 { .. } =
                operator?
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

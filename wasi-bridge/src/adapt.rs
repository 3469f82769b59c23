//! Rewrites a WALI module before it is compiled, adding the exports and the import that the engine
//! needs for the ABI.
//!
//! WALI passes functions as indices of a table that the module does not export, and has threads
//! share a memory that the module itself defines. Code and indices stay as they are.

use std::borrow::Cow;

use wasm_encoder::{Encode, ExportKind, RawSection, SectionId};
use wasmparser::{BinaryReader, Global, Operator, Parser, Payload, Result, TypeRef, ValType};

/// The name under which a guest imports WALI's functions.
pub const WALI: &str = "wali";
/// The export that is added for the first table.
pub const FUNCTIONS: &str = "clathra:functions";
/// The export that is added for C's stack pointer.
pub const STACK_POINTER: &str = "clathra:stack-pointer";

/// How the binary format marks an import as a memory.
const MEMORY_IMPORT: u8 = 2;

/// What a module needs of the engine.
#[derive(Default)]
pub struct Needs {
    wali: bool,
    threads: bool,
    /// It can set a signal handler, so its code must be open to interruption.
    pub signals: bool,
    table: bool,
    stack_pointer: Option<u32>,
    /// It has or imports one.
    pub shared_memory: bool,
    one_shared_memory: bool,
}

impl Needs {
    /// A module that does not parse needs nothing: the compiler will say what is wrong with it.
    pub fn of(binary: &[u8]) -> Self {
        Self::scan(binary).unwrap_or_default()
    }

    fn scan(binary: &[u8]) -> Result<Self> {
        let mut needs = Self::default();
        let mut imported_globals = 0;
        for payload in Parser::new(0).parse_all(binary) {
            match payload? {
                Payload::ImportSection(imports) => {
                    for import in imports.into_imports() {
                        let import = import?;
                        imported_globals += u32::from(matches!(import.ty, TypeRef::Global(_)));
                        needs.shared_memory |=
                            matches!(import.ty, TypeRef::Memory(it) if it.shared);
                        if import.module == WALI {
                            needs.wali = true;
                            needs.threads |= import.name == "__wasm_thread_spawn";
                            needs.signals |= import.name == "SYS_rt_sigaction";
                        }
                    }
                }
                Payload::TableSection(tables) => needs.table = tables.count() > 0,
                Payload::MemorySection(memories) => {
                    let is_alone = memories.count() == 1;
                    for memory in memories {
                        let is_shared = memory?.shared;
                        needs.shared_memory |= is_shared;
                        needs.one_shared_memory = is_alone && is_shared;
                    }
                }
                Payload::GlobalSection(globals) => {
                    let first = globals.into_iter().next().transpose()?;
                    needs.stack_pointer = first.filter(is_stack_pointer).map(|_| imported_globals);
                }
                Payload::CodeSectionStart { .. } => break,
                _ => {}
            }
        }
        Ok(needs)
    }

    /// The module that these needs are of, as the engine must have it.
    pub fn adapt<'a>(&self, binary: &'a [u8]) -> Cow<'a, [u8]> {
        match self.wali.then(|| self.rewrite(binary)) {
            Some(Ok(adapted)) => adapted.into(),
            _ => binary.into(),
        }
    }

    fn rewrite(&self, binary: &[u8]) -> Result<Vec<u8>> {
        let mut sections = Vec::new();
        for payload in Parser::new(0).parse_all(binary) {
            if let Some((id, range)) = payload?.as_section() {
                // The parser announces the code section before it has seen the end of it.
                let mut reader = BinaryReader::new(&binary[range.start..], range.start);
                sections.push((id, Cow::from(reader.read_bytes(range.len())?)));
            }
        }

        let mut exports = Vec::new();
        if self.table {
            exports.push((FUNCTIONS, ExportKind::Table, 0));
        }
        exports.extend(self.stack_pointer.map(|index| (STACK_POINTER, ExportKind::Global, index)));
        for (name, kind, index) in exports {
            let mut entry = Vec::new();
            name.encode(&mut entry);
            kind.encode(&mut entry);
            index.encode(&mut entry);
            append(&mut sections, SectionId::Export, &entry)?;
        }

        // The last import of a kind has the index that the first definition had.
        let memories = sections.iter().position(|(id, _)| *id == SectionId::Memory as u8);
        if let Some(index) = memories.filter(|_| self.threads && self.one_shared_memory) {
            let mut entry = Vec::new();
            WALI.encode(&mut entry);
            "memory".encode(&mut entry);
            entry.push(MEMORY_IMPORT);
            entry.extend(entries(&sections.remove(index).1)?.1);
            append(&mut sections, SectionId::Import, &entry)?;
        }

        let mut module = wasm_encoder::Module::new();
        for (id, data) in &sections {
            module.section(&RawSection { id: *id, data });
        }
        Ok(module.finish())
    }
}

/// LLVM's linker puts it first, and starts it at the aligned top of the stack.
fn is_stack_pointer(global: &Global) -> bool {
    let start = global.init_expr.get_operators_reader().read();
    global.ty.mutable
        && global.ty.content_type == ValType::I32
        && matches!(start, Ok(Operator::I32Const { value }) if value != 0 && value % 16 == 0)
}

/// How many entries a section has, and their bytes.
fn entries(section: &[u8]) -> Result<(u32, &[u8])> {
    let mut reader = BinaryReader::new(section, 0);
    Ok((reader.read_var_u32()?, &section[reader.current_position()..]))
}

fn append(sections: &mut [(u8, Cow<[u8]>)], id: SectionId, entry: &[u8]) -> Result<()> {
    if let Some((_, section)) = sections.iter_mut().find(|section| section.0 == id as u8) {
        let (count, old) = entries(section)?;
        let mut bytes = Vec::new();
        count.saturating_add(1).encode(&mut bytes);
        *section = [&bytes, old, entry].concat().into();
    }
    Ok(())
}

//! A module's sections as bytes, to which entries can be appended.

use std::borrow::Cow;

use wasm_encoder::{
    BranchHints, ConstExpr, Encode, ExportKind, Function, GlobalType, RawSection, SectionId,
    ValType,
};
use wasmparser::{BinaryReader, Parser, Payload, Result};

use super::module_info::ModuleInfo;

/// The order that the binary format requires.
const ORDER: [SectionId; 13] = {
    use SectionId::*;
    [
        Type, Import, Function, Table, Memory, Tag, Global, Export, Start, Element, DataCount,
        Code, Data,
    ]
};

/// How the binary format marks a type as a function's.
const FUNCTION_TYPE: u8 = 0x60;
/// How it marks a tag as an exception's.
const EXCEPTION_TAG: u8 = 0;

/// The number that starts a section, and the rest of it.
type Section<'a> = (u32, Cow<'a, [u8]>);

pub struct Sections<'a> {
    /// By ID.
    known: [Option<Section<'a>>; ORDER.len() + 1],
    /// The other custom sections describe code that will have moved, or do not matter.
    names: Option<&'a [u8]>,
    /// Those of the functions that have been added.
    bodies: Vec<Function>,
    hints: BranchHints,
    type_count: u32,
    function_count: u32,
    global_count: u32,
    tag_count: u32,
}

impl<'a> Sections<'a> {
    pub fn of(binary: &'a [u8], info: &ModuleInfo) -> Result<Self> {
        let mut sections = Self {
            known: Default::default(),
            names: None,
            bodies: Vec::new(),
            hints: BranchHints::new(),
            type_count: info.types.len() as u32,
            function_count: info.functions.len() as u32,
            global_count: info.global_count,
            tag_count: info.tag_count,
        };
        for payload in Parser::new(0).parse_all(binary) {
            let payload = payload?;
            let Some((id, range)) = payload.as_section() else { continue };
            // The parser announces the code section before it has seen the end of it.
            let bytes = BinaryReader::new(&binary[range.start..], 0).read_bytes(range.len())?;
            match (payload, sections.known.get_mut(usize::from(id))) {
                (Payload::CustomSection(it), _) if it.name() == "name" => {
                    sections.names = Some(bytes);
                }
                (Payload::CustomSection(_), _) | (_, None) => {}
                (_, Some(section)) => {
                    let mut reader = BinaryReader::new(bytes, 0);
                    let count = reader.read_var_u32()?;
                    *section = Some((count, bytes[reader.current_position()..].into()));
                }
            }
        }
        Ok(sections)
    }

    pub fn append(&mut self, id: SectionId, entry: &[u8]) {
        let (count, entries) = self.known[id as usize].get_or_insert_default();
        *count = count.saturating_add(1);
        entries.to_mut().extend(entry);
    }

    /// Returns its entries.
    pub fn remove(&mut self, id: SectionId) -> Vec<u8> {
        self.known[id as usize].take().unwrap_or_default().1.into()
    }

    pub fn export(&mut self, name: &str, kind: ExportKind, index: u32) {
        let mut entry = Vec::new();
        name.encode(&mut entry);
        kind.encode(&mut entry);
        index.encode(&mut entry);
        self.append(SectionId::Export, &entry);
    }

    /// Returns its index, as the next three do.
    pub fn add_type(&mut self, params: &[ValType], results: &[ValType]) -> u32 {
        let mut entry = vec![FUNCTION_TYPE];
        params.encode(&mut entry);
        results.encode(&mut entry);
        self.append(SectionId::Type, &entry);
        next(&mut self.type_count)
    }

    pub fn add_function(&mut self, ty: u32, body: Function) -> u32 {
        let mut entry = Vec::new();
        ty.encode(&mut entry);
        self.append(SectionId::Function, &entry);
        self.bodies.push(body);
        next(&mut self.function_count)
    }

    /// Adds a mutable integer that starts as zero.
    pub fn add_global(&mut self, val_type: ValType) -> u32 {
        let mut entry = Vec::new();
        GlobalType { val_type, mutable: true, shared: false }.encode(&mut entry);
        let is_wide = val_type == ValType::I64;
        if is_wide { ConstExpr::i64_const(0) } else { ConstExpr::i32_const(0) }.encode(&mut entry);
        self.append(SectionId::Global, &entry);
        next(&mut self.global_count)
    }

    pub fn add_tag(&mut self, payload: &[ValType]) -> u32 {
        let mut entry = vec![EXCEPTION_TAG];
        self.add_type(payload, &[]).encode(&mut entry);
        self.append(SectionId::Tag, &entry);
        next(&mut self.tag_count)
    }

    /// Replaces the bodies of the module's own functions.
    pub fn set_code(&mut self, bodies: &[Vec<u8>], hints: BranchHints) {
        self.remove(SectionId::Code);
        self.hints = hints;
        bodies.iter().for_each(|body| self.append_body(body));
    }

    fn append_body(&mut self, body: &[u8]) {
        let mut entry = Vec::new();
        body.encode(&mut entry);
        self.append(SectionId::Code, &entry);
    }

    pub fn finish(mut self) -> Vec<u8> {
        for body in std::mem::take(&mut self.bodies) {
            self.append_body(&body.into_raw_body());
        }
        let mut module = wasm_encoder::Module::new();
        for id in ORDER {
            let Some((count, entries)) = &self.known[id as usize] else { continue };
            if id == SectionId::Code && !self.hints.is_empty() {
                module.section(&self.hints);
            }
            let mut data = Vec::new();
            count.encode(&mut data);
            data.extend_from_slice(entries);
            module.section(&RawSection { id: id as u8, data: &data });
        }
        if let Some(data) = self.names {
            module.section(&RawSection { id: SectionId::Custom as u8, data });
        }
        module.finish()
    }
}

fn next(count: &mut u32) -> u32 {
    std::mem::replace(count, count.saturating_add(1))
}

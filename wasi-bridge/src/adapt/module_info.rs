//! What the rewriting needs to know of a module. Nothing in it has been validated.

use std::collections::BTreeSet;

use wasmparser::{
    CompositeInnerType, ElementItems, FuncType, FunctionBody, Global, Import, MemoryType, Operator,
    Parser, Payload, Result, TableType, TypeRef, ValType,
};

use super::WALI;

#[derive(Default)]
pub struct ModuleInfo<'a> {
    pub imports: Vec<Import<'a>>,
    /// `None` for a type that is no function's.
    pub types: Vec<Option<FuncType>>,
    /// The type of each function, imported or defined.
    pub functions: Vec<u32>,
    /// Those of the last functions.
    pub bodies: Vec<FunctionBody<'a>>,
    /// The first table that the module defines, unless it imports one.
    pub table: Option<TableType>,
    /// The functions that element segments name.
    pub address_taken: BTreeSet<u32>,
    /// Those that the module defines.
    pub memories: Vec<MemoryType>,
    pub global_count: u32,
    pub tag_count: u32,
    pub stack_pointer: Option<u32>,
    pub start: Option<u32>,
}

impl<'a> ModuleInfo<'a> {
    pub fn of(binary: &'a [u8]) -> Result<Self> {
        let mut info = Self::default();
        Parser::new(0).parse_all(binary).try_for_each(|payload| info.add(payload?))?;
        Ok(info)
    }

    fn add(&mut self, payload: Payload<'a>) -> Result<()> {
        match payload {
            Payload::TypeSection(groups) => {
                for group in groups {
                    self.types.extend(group?.into_types().map(
                        |it| match it.composite_type.inner {
                            CompositeInnerType::Func(signature) => Some(signature),
                            _ => None,
                        },
                    ));
                }
            }
            Payload::ImportSection(imports) => {
                self.imports = imports.into_imports().collect::<Result<_>>()?;
                for import in &self.imports {
                    match import.ty {
                        TypeRef::Func(ty) | TypeRef::FuncExact(ty) => self.functions.push(ty),
                        TypeRef::Global(_) => self.global_count += 1,
                        TypeRef::Tag(_) => self.tag_count += 1,
                        _ => {}
                    }
                }
            }
            Payload::TagSection(tags) => {
                self.tag_count = self.tag_count.saturating_add(tags.count())
            }
            Payload::FunctionSection(types) => {
                self.functions.extend(types.into_iter().collect::<Result<Vec<_>>>()?);
            }
            Payload::TableSection(tables) => {
                let is_first = !self.imports.iter().any(|it| matches!(it.ty, TypeRef::Table(_)));
                let first = tables.into_iter().next().transpose()?;
                self.table = first.filter(|_| is_first).map(|table| table.ty);
            }
            Payload::MemorySection(memories) => {
                self.memories = memories.into_iter().collect::<Result<_>>()?;
            }
            Payload::GlobalSection(globals) => {
                let globals = globals.into_iter().collect::<Result<Vec<_>>>()?;
                let first = globals.first().filter(|first| is_stack_pointer(first));
                self.stack_pointer = first.map(|_| self.global_count);
                self.global_count += globals.len() as u32;
            }
            Payload::ElementSection(segments) => {
                for segment in segments {
                    self.add_elements(segment?.items)?;
                }
            }
            Payload::StartSection { func, .. } => self.start = Some(func),
            Payload::CodeSectionEntry(body) => self.bodies.push(body),
            _ => {}
        }
        Ok(())
    }

    fn add_elements(&mut self, items: ElementItems) -> Result<()> {
        match items {
            ElementItems::Functions(functions) => {
                self.address_taken.extend(functions.into_iter().collect::<Result<Vec<_>>>()?);
            }
            ElementItems::Expressions(_, expressions) => {
                for expression in expressions {
                    let first = expression?.get_operators_reader().read()?;
                    if let Operator::RefFunc { function_index } = first {
                        self.address_taken.insert(function_index);
                    }
                }
            }
        }
        Ok(())
    }

    /// The index of the function that is imported from WALI as `name`.
    pub fn wali_import(&self, name: &str) -> Option<u32> {
        let mut functions = (self.imports.iter())
            .filter(|import| matches!(import.ty, TypeRef::Func(_) | TypeRef::FuncExact(_)));
        functions.position(|it| (it.module, it.name) == (WALI, name)).map(|index| index as u32)
    }

    /// The index of the function that has the first body.
    pub fn first_defined(&self) -> u32 {
        self.functions.len().saturating_sub(self.bodies.len()) as u32
    }

    /// The type with this index, if a C function can have it.
    pub fn c_type(&self, index: u32) -> Option<&FuncType> {
        let is_number = |it: &ValType| !matches!(it, ValType::V128 | ValType::Ref(_));
        let signature = self.types.get(index as usize)?.as_ref();
        signature.filter(|it| {
            it.results().len() <= 1 && it.params().iter().chain(it.results()).all(is_number)
        })
    }
}

/// LLVM's linker puts it first, and starts it at the aligned top of the stack.
fn is_stack_pointer(global: &Global) -> bool {
    let start = global.init_expr.get_operators_reader().read();
    global.ty.mutable
        && global.ty.content_type == ValType::I32
        && matches!(start, Ok(Operator::I32Const { value }) if value != 0 && value % 16 == 0)
}

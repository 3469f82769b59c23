//! What a wasm file imports, and which of that the engine provides. Nothing is compiled.
//!
//! The answers for a component come from the linker that it gets, which refuses to define a name twice.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use wasmparser::{Parser, Payload, TypeRef};
use wasmtime::Engine;

use crate::{LoadError, compiler, component, domain, preview1, source, wali};

const MAX_IMPORTS: usize = 10_000;
/// Any release of WASI 0.2 stands for any other. The engine's is one of these.
pub(crate) const RELEASES: Range<u32> = 0..64;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    /// `MODULE.NAME`, or a component's interface.
    pub name: String,
    /// Its type is not checked.
    pub is_provided: bool,
    /// The Linux call that it stands for, if it is one of WALI's.
    pub syscall: Option<u32>,
}

/// The imports of a module or a component, binary or text.
///
/// `path` names the file in messages about its text. `kernel_has` says whether the kernel
/// implements a system call.
pub fn list(
    source: &[u8],
    path: &Path,
    kernel_has: fn(u32) -> bool,
) -> Result<BTreeSet<Import>, LoadError> {
    let binary = source::to_binary(source, Some(path))?;
    if Parser::is_component(&binary) {
        of_component(&binary).map_err(LoadError::InvalidComponent)
    } else {
        of_module(&binary, kernel_has).map_err(LoadError::Invalid)
    }
}

fn of_module(binary: &[u8], kernel_has: fn(u32) -> bool) -> wasmtime::Result<BTreeSet<Import>> {
    let (mut imports, mut seen) = (BTreeSet::new(), BTreeSet::new());
    for payload in Parser::new(0).parse_all(binary) {
        let Payload::ImportSection(section) = payload? else { continue };
        for import in section.into_imports() {
            let wasmparser::Import { module, name, ty } = import?;
            if !is_new(&mut seen, (module, name))? {
                continue;
            }
            let is_provided = match ty {
                TypeRef::Func(_) => {
                    wali::provides(module, name, kernel_has)
                        || domain::provides(module, name)
                        || preview1::provides(module, name)
                }
                TypeRef::Memory(memory) => memory.shared,
                _ => false,
            };
            let syscall = wali::syscall_of(module, name);
            imports.insert(Import { name: format!("{module}.{name}"), is_provided, syscall });
        }
    }
    Ok(imports)
}

pub(crate) fn of_component(binary: &[u8]) -> wasmtime::Result<BTreeSet<Import>> {
    let linker = component::linker(&Engine::new(&compiler::config())?)?;
    let mut names = BTreeSet::new();
    // What a nested component imports comes from the one around it.
    let mut depth = 0_usize;
    for payload in Parser::new(0).parse_all(binary) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentImportSection(section) if depth == 1 => {
                for import in section {
                    is_new(&mut names, import?.name.name)?;
                }
            }
            _ => {}
        }
    }
    let has = |interface: &str| {
        let mut linker = linker.clone();
        linker.allow_shadowing(false);
        let mut names = RELEASES.map(|release| format!("{interface}@0.2.{release}"));
        names.any(|name| linker.root().func_wrap(&name, |_, ()| Ok(())).is_err())
    };
    let import = |name: &str| {
        let released = name.split_once("@0.2.").filter(|it| it.1.parse::<u32>().is_ok());
        let is_provided = released.is_some_and(|it| it.0.starts_with("wasi:") && has(it.0));
        Import { name: name.into(), is_provided, syscall: None }
    };
    Ok(names.into_iter().map(import).collect())
}

fn is_new<T: Ord>(seen: &mut BTreeSet<T>, name: T) -> wasmtime::Result<bool> {
    let is_new = seen.insert(name);
    wasmtime::ensure!(seen.len() <= MAX_IMPORTS, "it has more than {MAX_IMPORTS} imports");
    Ok(is_new)
}

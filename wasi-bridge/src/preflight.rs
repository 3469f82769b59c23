//! Finds what is wrong with a wasm file before it is compiled, which can take minutes.

use libos_base::engine::Launch;
use wasmparser::component_types::ComponentEntityType;
use wasmparser::types::Types;
use wasmparser::{ExternalKind, Import, Parser, Payload, TypeRef, Validator, WasmFeatures};
use wasmtime::Engine;

use crate::command::START;
use crate::{LoadError, compiler, domain, preview1};

/// Validates a module or a component, and tells a feature that is off from a malformed file.
pub fn validate(binary: &[u8]) -> Result<Types, LoadError> {
    let engine = Engine::new(&compiler::config()).map_err(LoadError::Engine)?;
    let with = |features| Validator::new_with_features(features).validate_all(binary);
    let features = engine.get_wasm_features();
    with(features).map_err(|error| match () {
        () if with(features | WasmFeatures::LEGACY_EXCEPTIONS).is_ok() => {
            LoadError::LegacyExceptions
        }
        () if with(WasmFeatures::all()).is_ok() => LoadError::Unsupported(error.message().into()),
        () if Parser::is_component(binary) => LoadError::InvalidComponent(error.into()),
        () => LoadError::Invalid(error.into()),
    })
}

/// The imports and exports of a valid module.
#[derive(Default)]
pub struct Interface<'a> {
    pub imports: Vec<Import<'a>>,
    /// The names of the functions that it exports.
    functions: Vec<&'a str>,
    pub has_shared_memory: bool,
}

impl<'a> Interface<'a> {
    pub fn of(binary: &'a [u8]) -> Self {
        let mut interface = Self::default();
        for payload in Parser::new(0).parse_all(binary).map_while(Result::ok) {
            match payload {
                Payload::ImportSection(it) => {
                    interface.imports = it.into_imports().flatten().collect()
                }
                Payload::MemorySection(it) => {
                    interface.has_shared_memory = it.into_iter().flatten().any(|it| it.shared);
                }
                Payload::ExportSection(it) => {
                    let functions =
                        it.into_iter().flatten().filter(|it| it.kind == ExternalKind::Func);
                    interface.functions = functions.map(|export| export.name).collect();
                }
                Payload::CodeSectionStart { .. } => break,
                _ => {}
            }
        }
        interface.has_shared_memory |= interface.imports.iter().any(is_shared_memory);
        interface
    }

    pub fn exports(&self, function: &str) -> bool {
        self.functions.contains(&function)
    }

    pub fn starts_threads(&self) -> bool {
        self.imports.iter().any(|it| ["thread-spawn", "__wasm_thread_spawn"].contains(&it.name))
    }

    /// Checks names, and leaves types to the linker. `has` says which functions there are beyond
    /// those of preview 1 and of domains.
    pub fn check(&self, launch: &Launch, has: fn(&str, &str) -> bool) -> Result<(), LoadError> {
        let is_provided = |import @ &Import { module, name, .. }: &Import| {
            preview1::provides(module, name)
                || has(module, name)
                || is_shared_memory(import)
                || domain::provides(module, name)
                || launch.domains.find(module.as_bytes()).is_some()
        };
        if let Some(&Import { module, name, .. }) = self.imports.iter().find(|it| !is_provided(it))
        {
            return Err(LoadError::MissingImport { module: module.into(), name: name.into() });
        }
        match &launch.invoke {
            Some(name) if !self.exports(name) => Err(LoadError::NoExport(name.clone())),
            None if !self.exports(START) => Err(LoadError::NoStart),
            _ => Ok(()),
        }
    }
}

fn is_shared_memory(import: &Import) -> bool {
    matches!(import.ty, TypeRef::Memory(memory) if memory.shared)
}

/// Whether a component's import has a function in it. One that has only types needs no provider.
pub fn has_functions(types: &Types, import: &str) -> bool {
    let is_function = |ty: &ComponentEntityType| matches!(ty, ComponentEntityType::Func(_));
    match types.as_ref().component_item_for_import(import).map(|item| item.ty) {
        Some(ComponentEntityType::Instance(id)) => {
            types[id].exports.values().any(|it| is_function(&it.ty))
        }
        other => other.as_ref().is_some_and(is_function),
    }
}

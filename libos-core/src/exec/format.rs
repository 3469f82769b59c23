//! Program formats, like Linux's `linux_binfmt`. The rest of the kernel asks here wherever a wasm
//! program differs from an ELF one.

use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::wasm::Wasm;
use super::{Command, Opened, Strings};
use crate::binfmt::{is_precompiled, is_wasm};
use crate::checkpoint::{Index, Loader, Saver};
use crate::engine;
use crate::pal::ExecError;
use crate::policy::beneath;
use crate::process::Task;

/// What the wasm engine needs to compile, whatever its guest's limit.
const ENGINE_STACK: u64 = 8 << 20;

#[derive(Clone, Default)]
pub enum Format {
    #[default]
    Elf,
    Wasm(Arc<Wasm>),
}

impl Format {
    /// The format of `opened`, and the ELF file to load for it.
    pub(super) fn of(
        task: &Task,
        command: &Command,
        opened: Opened,
    ) -> Result<(Self, Opened), ExecError> {
        if is_wasm(&opened.head) {
            let (wasm, engine) = Wasm::new(task, command, opened.file)?;
            return Ok((Self::Wasm(Arc::new(wasm)), engine));
        }
        if command.is_first && task.kernel.config.service.is_some() {
            return Err(ExecError::flawed(
                "is not a WebAssembly component, so it cannot be served",
            ));
        }
        if command.is_first && task.kernel.config.invoke.is_some() {
            return Err(ExecError::flawed(
                "is not a WebAssembly module, so it has no export to invoke",
            ));
        }
        if is_precompiled(&opened.head) {
            return Err(ExecError::flawed(
                "is a .cwasm, whose native code only the Wasmtime that made it can run: run the \
                 .wasm instead, which `clathra compile` compiles ahead of time",
            ));
        }
        Ok((Self::Elf, opened))
    }

    /// Whether a file that starts with `head` needs its execute bit even as the first program.
    pub(super) fn needs_execute_bit(head: &[u8]) -> bool {
        !is_wasm(head) && !is_precompiled(head)
    }

    /// Whether a bare `name` is that of a module. Container images often name theirs so, and have
    /// it in the working directory with no execute bit.
    pub(super) fn is_module_name(name: &[u8]) -> bool {
        name.ends_with(b".wasm")
    }

    /// The size of the first thread's stack, given `RLIMIT_STACK`.
    pub(super) fn stack_size(&self, limit: u64) -> u64 {
        match self {
            Self::Elf => limit,
            Self::Wasm(_) => (engine::guest_stack(limit) + engine::OWN_STACK).max(ENGINE_STACK),
        }
    }

    /// The arguments that go on the stack, if they are not the guest's. The environment there is
    /// then empty, so that nothing meant for the guest steers the interpreter's loader.
    pub(super) fn own_arguments(&self, task: &Task) -> Option<Strings> {
        match self {
            Self::Elf => None,
            Self::Wasm(_) => Some(task.kernel.config.engine.iter().collect()),
        }
    }
}

/// Whether the guest path `path` is in the tree of the interpreters that this kernel came with.
/// That tree is not listed, does not follow the host's files, and is copied into a checkpoint.
pub fn is_reserved(path: &[u8]) -> bool {
    beneath(path, engine::TREE.as_bytes()).is_some()
}

/// A [`Format`] in a checkpoint, which names the variants by their order.
#[derive(Serialize, Deserialize)]
pub enum SavedFormat {
    Elf,
    Wasm { module: Index, launch: Vec<u8> },
}

impl SavedFormat {
    pub fn save(saver: &mut Saver<'_>, format: &Format) -> Self {
        match format {
            Format::Elf => Self::Elf,
            Format::Wasm(wasm) => {
                saver.migrated.iter_mut().for_each(|migrated| migrated.copy(&wasm.module));
                Self::Wasm { module: saver.file(&wasm.module), launch: wasm.launch.clone() }
            }
        }
    }

    pub fn restore(&self, loader: &Loader<'_>) -> Format {
        match self {
            Self::Wasm { module, launch } if let Some(module) = loader.file(*module) => {
                Format::Wasm(Arc::new(Wasm { module, launch: launch.clone() }))
            }
            _ => Format::Elf,
        }
    }
}

//! An instance of `guest.wat`, as an embedder would make one.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use clathra::{Builder, Wasi};
use wasmtime::{Engine, Instance, InstancePre, Linker, Memory, Module, Store};

/// WASI's numbers for errors.
pub const MFILE: u32 = 33;
pub const NOENT: u32 = 44;
pub const NOSPC: u32 = 51;
pub const ROFS: u32 = 69;

const RESULT: usize = 8;
const PATH: usize = 1024;
const BYTES: usize = 2048;

struct State {
    wasi: Wasi,
}

static LINKED: LazyLock<InstancePre<State>> = LazyLock::new(|| {
    let engine = Engine::default();
    let mut linker = Linker::new(&engine);
    clathra::add_to_linker(&mut linker, |state: &State| &state.wasi).unwrap();
    linker.instantiate_pre(&Module::new(&engine, include_str!("guest.wat")).unwrap()).unwrap()
});

pub struct Guest {
    store: Store<State>,
    instance: Instance,
    memory: Memory,
}

impl Guest {
    pub fn new(builder: Builder<'_>) -> Self {
        let mut store =
            Store::new(LINKED.module().engine(), State { wasi: builder.start().unwrap() });
        let instance = LINKED.instantiate(&mut store).unwrap();
        let memory = instance.get_memory(&mut store, "memory").unwrap();
        Self { store, instance, memory }
    }

    pub fn wasi(&self) -> &Wasi {
        &self.store.data().wasi
    }

    pub fn finish(self) {
        self.store.into_data().wasi.finish().unwrap();
    }

    fn try_call(&mut self, export: &str, arguments: (u32, u32)) -> wasmtime::Result<u32> {
        self.instance.get_typed_func(&mut self.store, export)?.call(&mut self.store, arguments)
    }

    /// The status with which the guest ends in this call.
    pub fn ends_in(&mut self, export: &str, arguments: (u32, u32)) -> Option<u8> {
        clathra::exit_status(&self.try_call(export, arguments).unwrap_err())
    }

    /// The call's result, or its error.
    pub fn call(&mut self, export: &str, arguments: (u32, u32)) -> Result<u32, u32> {
        match self.try_call(export, arguments).unwrap() {
            0 => Ok(u32::from_le_bytes(
                *self.memory.data(&self.store)[RESULT..].first_chunk().unwrap(),
            )),
            error => Err(error),
        }
    }

    /// Calls `open`, `create` or `mkdir`.
    pub fn at(&mut self, export: &str, directory: u32, path: &str) -> Result<u32, u32> {
        self.memory.write(&mut self.store, PATH, path.as_bytes()).unwrap();
        self.call(export, (directory, path.len() as u32))
    }

    pub fn write(&mut self, fd: u32, text: &str) -> Result<u32, u32> {
        self.memory.write(&mut self.store, BYTES, text.as_bytes()).unwrap();
        self.call("write", (fd, text.len() as u32))
    }

    pub fn read(&mut self, fd: u32) -> String {
        let count = self.call("read", (fd, 256)).unwrap();
        self.text(count as usize)
    }

    /// The first `length` bytes that `args` or `environ` gives.
    pub fn strings(&mut self, export: &str, length: usize) -> String {
        self.call(export, (PATH as u32, BYTES as u32)).unwrap();
        self.text(length)
    }

    fn text(&self, length: usize) -> String {
        str::from_utf8(&self.memory.data(&self.store)[BYTES..][..length]).unwrap().into()
    }
}

/// A manifest with an encrypted `/data`, whose key and vault are made in `directory`.
pub fn vault_manifest(directory: &Path) -> PathBuf {
    const MANIFEST: &str = r#"version = 1
        program = { path = "guest", cwd = "/data" }
        mount = [{ kind = "encrypted", path = "/data", host = "vault", key = "file:key" }]"#;
    let mut keygen = Command::new(env!("CARGO_BIN_EXE_clathra"));
    assert!(
        keygen
            .args(["keygen", "--storage", "key"])
            .current_dir(directory)
            .status()
            .unwrap()
            .success()
    );
    fs::create_dir(directory.join("vault")).unwrap();
    fs::write(directory.join("app.toml"), MANIFEST).unwrap();
    directory.join("app.toml")
}

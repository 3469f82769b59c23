//! A domain's code: how it is compiled, where it comes from, and its entry points.

use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_base::abi::Errno;
use libos_base::abi::fs::{Fd, FileKind, Metadata, OpenFlags, Stat};
use libos_base::engine::Launch;
use wasmtime::{Config, Engine, Module};

use super::signature::Signature;
use crate::command::INITIALIZE;
use crate::memory::Span;
use crate::syscalls::Syscalls;
use crate::{Kernel, LoadError, compiler};

/// The native stack that each nested call may take.
const STACK: usize = 256 << 10;

/// The Wasmtime configuration of every domain that is behind a proxy.
///
/// Its checks are instructions, and not faults. The signal handlers of a native caller's process are
/// that caller's, and with none of ours, one compilation serves every kind of caller.
pub fn config() -> Config {
    let mut config = compiler::config();
    // Nothing interrupts a wait on a shared memory, and no limit sees one grow.
    config.epoch_interruption(true).wasm_threads(false).max_wasm_stack(STACK);
    config.signals_based_traps(false).memory_init_cow(false).memory_may_move(false);
    config.memory_guard_size(0).guard_before_linear_memory(false).gc_heap_guard_size(0);
    config
}

pub struct Code {
    pub module: Module,
    pub entries: Vec<Entry>,
}

/// An exported function that others can call.
#[derive(PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub signature: Signature,
}

impl Code {
    /// Reads the guest path `path` as the calling process would.
    pub fn load(kernel: &impl Kernel, engine: &Engine, path: &[u8]) -> Result<Self, LoadError> {
        let name = CString::new(path).map_err(io::Error::from)?;
        let flags = OpenFlags::CLOEXEC | OpenFlags::NONBLOCK | OpenFlags::NOCTTY;
        let file = Fd(kernel.openat(Fd::CWD, &name, flags).map_err(failure)? as i32);
        let module = module(kernel, engine, file, Path::new(OsStr::from_bytes(path)));
        // Nothing was written, so there is nothing to report.
        let _ = kernel.close(file);
        let module = module?;
        let exports = module.exports().filter(|export| export.name() != INITIALIZE);
        let entries = exports.filter_map(|export| {
            let signature = Signature::of(export.ty().func()?)?;
            Some(Entry { name: export.name().into(), signature })
        });
        Ok(Self { entries: entries.collect(), module })
    }
}

fn module(
    kernel: &impl Kernel,
    engine: &Engine,
    file: Fd,
    path: &Path,
) -> Result<Module, LoadError> {
    let mut stat = Stat::default();
    kernel.fstat(file, &mut stat).map_err(failure)?;
    let Metadata { kind, size, .. } = stat.into();
    if kind != FileKind::Regular {
        return Err(io::Error::other("it is not a file").into());
    }
    if size > Launch::MAX_FILE_SIZE {
        return Err(LoadError::TooLarge);
    }
    if let Some(module) = kernel.cached_module(engine, file) {
        return Ok(module);
    }
    let mut source = vec![0; size as usize];
    // SAFETY: the vector outlives the span, and is not used meanwhile.
    let mut rest = unsafe { Span::of_native(source.as_mut_ptr(), source.len()) };
    while !rest.is_empty() {
        match kernel.read(file, rest).map_err(failure)? {
            0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            count => rest = rest.skip(count as usize),
        }
    }
    compiler::compile_for(engine, &source, path)
}

pub fn failure(errno: Errno) -> io::Error {
    io::Error::from_raw_os_error(errno.raw().into())
}

//! The engine's requests to the kernel: what to run, and its code.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_core::abi::Errno;
use libos_core::abi::engine::{COMPILED, LAUNCH, Launch, MODULE, SYSCALL};
use wasmtime::{Engine, Module};

use super::SyscallInstruction;
use crate::{Kernel, LoadError, compiler};

/// Wasmtime keeps the file of cached code open. Like a shell with its script, we move it clear of
/// the numbers that a guest expects to be free.
const CODE_FD: i32 = 255;

/// What the guest was started with.
pub fn receive() -> io::Result<Launch> {
    let mut bytes = vec![0; 4096];
    loop {
        let size = request(LAUNCH, &mut bytes)? as usize;
        match bytes.get(..size) {
            Some(whole) => return postcard::from_bytes(whole).map_err(io::Error::other),
            None => bytes.resize(size, 0),
        }
    }
}

/// The guest's module: from the host's cache, or else compiled here.
pub fn module(launch: &Launch) -> Result<Module, LoadError> {
    if let Ok(module) = cached() {
        return Ok(module);
    }
    let mut source = Vec::new();
    open(MODULE)?.read_to_end(&mut source)?;
    let mut config = compiler::config();
    // With no file to map the data from, Wasmtime would copy it to a memfd among the guest's own.
    config.memory_init_cow(false);
    compiler::compile(config, &source, Some(Path::new(OsStr::from_bytes(&launch.path))))
}

fn cached() -> wasmtime::Result<Module> {
    let code = open(COMPILED)?;
    let load = |interruptible| {
        let code = File::from(rustix::io::fcntl_dupfd_cloexec(&code, CODE_FD)?);
        let engine = Engine::new(compiler::config().epoch_interruption(interruptible))?;
        // SAFETY: the cache holds only the output of `compiler::main`, and no guest can write to it.
        unsafe { Module::deserialize_open_file(&engine, code) }
    };
    // Wasmtime refuses code that was compiled the other way.
    load(false).or_else(|_| load(true))
}

fn open(what: u32) -> io::Result<File> {
    let fd = request(what, &mut [])?;
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}

fn request(what: u32, buffer: &mut [u8]) -> io::Result<u64> {
    let args = [what as usize, buffer.as_mut_ptr() as usize, buffer.len(), 0, 0, 0];
    // SAFETY: a request writes to nothing but the buffer.
    Errno::check(unsafe { SyscallInstruction.call(SYSCALL, args) })
        .map_err(|errno| io::Error::from_raw_os_error(errno.raw().into()))
}

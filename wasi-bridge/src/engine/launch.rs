//! The engine's requests to the kernel: what to run, and its code.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_core::abi::Errno;
use libos_core::abi::engine::{COMPILED, LAUNCH, Launch, MODULE, SYSCALL};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, Module};

use super::SyscallInstruction;
use crate::compiler::{self, Code};
use crate::{Kernel, LoadError};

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

/// The guest's code: from its bundle or the host's cache, or else compiled here.
pub fn code(launch: &Launch) -> Result<Code, LoadError> {
    let mut config = compiler::config();
    if let Ok(code) = cached(&config) {
        return Ok(code);
    }
    let mut source = Vec::new();
    open(MODULE)?.read_to_end(&mut source)?;
    // With no file to map the data from, Wasmtime would copy it to a memfd among the guest's own.
    // That pays only if there are many instances.
    if launch.service.is_none() {
        config.memory_init_cow(false);
    }
    if let Some(room) = launch.unpaged {
        compiler::without_paging(&mut config, room, launch.service.is_some());
    }
    compiler::compile_any(config, &source, Some(Path::new(OsStr::from_bytes(&launch.path))))
}

/// Wasmtime refuses code of another kind than it is asked for, so each kind is tried in turn.
fn cached(config: &Config) -> wasmtime::Result<Code> {
    let mut file = open(COMPILED)?;
    let engine = |interruptible| Engine::new(config.clone().epoch_interruption(interruptible));
    let module = |interruptible| {
        let file = File::from(rustix::io::fcntl_dupfd_cloexec(&file, CODE_FD)?);
        // SAFETY: the cache holds only the output of `compiler::main`, and no guest can write to it.
        // A bundle's code is its packer's, who could as well have packed a native program: it gets
        // this process, which is inside the sandbox.
        unsafe { Module::deserialize_open_file(&engine(interruptible)?, file) }
    };
    if let Ok(module) = module(false).or_else(|_| module(true)) {
        return Ok(Code::Module(module));
    }
    // Wasmtime would map a component only from a path, which the entry lacks.
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    // SAFETY: as for a module.
    let component =
        |interruptible| unsafe { Component::deserialize(&engine(interruptible)?, &bytes) };
    component(false).or_else(|_| component(true)).map(Code::Component)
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

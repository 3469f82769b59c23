//! The engine's requests to the kernel: what to run, and its code.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_base::abi::Errno;
use libos_base::abi::fs::Fd;
use libos_base::engine::{COMPILED, COMPILED_FILE, Launch, MODULE, SYSCALL, guest_stack};
use wasmparser::Parser;
use wasmtime::component::Component;
use wasmtime::{Config, Engine, Module};

use super::SyscallInstruction;
use crate::compiler::{self, Code};
use crate::preflight::{self, Interface};
use crate::{Kernel, LoadError, component, progress, source, wali};

/// Wasmtime keeps the file of cached code open. Like a shell with its script, we move it clear of
/// the numbers that a guest expects to be free.
const CODE_FD: i32 = 255;

/// What the guest was started with. `what` is the request for all of that, or for its domains.
pub fn receive(what: u32) -> io::Result<Launch> {
    let mut bytes = vec![0; 4096];
    loop {
        // SAFETY: the request writes to nothing but the buffer.
        let size = unsafe { request(what, bytes.as_mut_ptr() as usize, bytes.len()) }? as usize;
        match bytes.get(..size) {
            Some(whole) => return postcard::from_bytes(whole).map_err(io::Error::other),
            None => bytes.resize(size, 0),
        }
    }
}

/// The guest's code: from its bundle or the host's cache, or else compiled here.
pub fn code(launch: &Launch) -> Result<Code, LoadError> {
    let mut config = compiler::config_for(launch);
    if let Ok(code) = cached(&config, false) {
        return Ok(code);
    }
    let path = Some(Path::new(OsStr::from_bytes(&launch.path)));
    // The file is read twice, so that it is not in this process's memory while the host compiles.
    let read = || source::read(open(MODULE, 0)?);
    let starts_threads = check(&source::to_binary(&read()?, path)?, launch)?;
    progress::while_compiling(&String::from_utf8_lossy(&launch.path), || {
        if let Ok(code) = cached(&config, true) {
            return Ok(code);
        }
        // With no file to map the data from, Wasmtime would copy it to a memfd among the guest's
        // own. That pays only if there are many instances.
        if launch.service.is_none() {
            config.memory_init_cow(false);
        }
        if let Some(room) = launch.unpaged {
            compiler::without_paging(&mut config, room, launch.service.is_some());
            // Each thread's stack takes its full size there.
            if starts_threads {
                config.max_wasm_stack(guest_stack(0) as usize);
            }
        }
        compiler::compile_any(config, &read()?, path)
    })
}

/// Refuses a file that would only be refused after it had been compiled. Returns whether it starts
/// threads.
fn check(binary: &[u8], launch: &Launch) -> Result<bool, LoadError> {
    let types = preflight::validate(binary)?;
    if Parser::is_component(binary) {
        return component::check(binary, &types, launch).map(|()| false);
    }
    if launch.service.is_some() {
        return Err(LoadError::NoHandler);
    }
    let interface = Interface::of(binary);
    interface.check(launch, wali::links).map(|()| interface.starts_threads())
}

/// Wasmtime refuses code of another kind than it is asked for, so each kind is tried in turn.
fn cached(config: &Config, may_compile: bool) -> wasmtime::Result<Code> {
    let mut file = open(COMPILED, may_compile.into())?;
    let engine = |interruptible| Engine::new(config.clone().epoch_interruption(interruptible));
    if let Ok(module) = map(&engine(false)?, &file) {
        return Ok(Code::Module(module));
    }
    // Wasmtime would map a component only from a path, which the entry lacks.
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    // SAFETY: as in `map`.
    let component =
        |interruptible| unsafe { Component::deserialize(&engine(interruptible)?, &bytes) };
    component(false).or_else(|_| component(true)).map(Code::Component)
}

/// The cached code of an open module.
pub fn cached_file(engine: &Engine, module: Fd) -> wasmtime::Result<Module> {
    map(engine, &open(COMPILED_FILE, module.0 as usize)?)
}

/// `code` is what the kernel has given for a request for compiled code.
fn map(engine: &Engine, code: &File) -> wasmtime::Result<Module> {
    let file = File::from(rustix::io::fcntl_dupfd_cloexec(code, CODE_FD)?);
    // SAFETY: the cache holds only the output of `compiler::main`, and no guest can write to it.
    // A bundle's code is its packer's, who could as well have packed a native program: it gets
    // this process, which is inside the sandbox.
    unsafe { Module::deserialize_open_file(engine, file) }
}

fn open(what: u32, argument: usize) -> io::Result<File> {
    // SAFETY: the request touches no memory, and the descriptor is new, so nothing else owns it.
    unsafe { Ok(File::from_raw_fd(request(what, argument, 0)? as i32)) }
}

/// # Safety
///
/// If the request takes a buffer, these are its address and its length.
unsafe fn request(what: u32, subject: usize, length: usize) -> io::Result<u64> {
    // SAFETY: the caller's promise is passed on.
    let result =
        unsafe { SyscallInstruction.call(SYSCALL, [what as usize, subject, length, 0, 0, 0]) };
    Errno::check(result).map_err(|errno| io::Error::from_raw_os_error(errno.raw().into()))
}

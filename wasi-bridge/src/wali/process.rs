//! `fork`, and how WALI's C library learns its arguments and environment.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::IntoRawFd;

use libos_base::abi::{Errno, Result};
use libos_base::engine::Launch;
use rustix::fs::MemfdFlags;
use wasmtime::Module;

use super::{Context, Words, interrupt, last_errno, lock, memory, signals};
use crate::LoadError;
use crate::memory::Address;
use crate::message::variable_name;

/// The import behind which [`environment_file`] stands.
pub const ENVIRONMENT_FILE: &str = "__get_init_envfile";

/// Clear of the descriptors that a guest expects to be free, and of the engine's own.
const ENVIRONMENT_FD: i32 = 256;

/// The child has a copy of the whole engine, native stack included, so it simply returns.
pub fn fork(context: &mut Context, _: Words) -> Result<u64> {
    // The child must inherit neither a signal, nor a lock that another thread holds.
    let mask = interrupt::swap_mask(signals::BLOCKABLE)?;
    let process = context.data().process.clone();
    let locks = (lock(&process.mappings), lock(&process.actions));
    // SAFETY: the C library makes its own state fit for the child, and the bridge's is locked.
    let fork = || unsafe { libc::fork() };
    let child = process.domains.as_ref().map_or_else(fork, |set| set.ticker.across_fork(fork));
    let child = u64::try_from(child).map_err(|_| last_errno());
    drop(locks);
    context.data_mut().is_leader |= child == Ok(0);
    interrupt::set_mask(mask);
    child
}

/// A child cannot borrow its parent's native stack, so it has a copy of the memory, as POSIX allows.
pub fn vfork(context: &mut Context, words: Words) -> Result<u64> {
    fork(context, words)
}

/// Closes those standard streams that the process did not inherit.
pub fn close_streams() {
    for (descriptor, _) in (0..).zip(host_os::closed_streams()).filter(|it| it.1) {
        // SAFETY: Rust's runtime has opened it, and takes `EBADF` there for an empty stream.
        unsafe { libc::close(descriptor) };
    }
}

pub fn argument_count(context: &mut Context, _: Words) -> Result<u64> {
    Ok(context.data().process.launch.args.len() as u64)
}

pub fn argument_length(context: &mut Context, [index, ..]: Words) -> Result<u64> {
    Ok(argument(context, index)?.len() as u64)
}

pub fn copy_argument(context: &mut Context, [buffer, index, ..]: Words) -> Result<u64> {
    put_string(context, buffer, argument(context, index)?).map(|()| 0)
}

/// Refuses to start a module that would read a variable with a newline in it as two.
pub fn check_environment(module: &Module, launch: &Launch) -> Result<(), LoadError> {
    let reads_lines = module.imports().any(|import| import.name() == ENVIRONMENT_FILE);
    match launch.env.iter().find(|variable| reads_lines && variable.contains(&b'\n')) {
        Some(variable) => Err(LoadError::VariableWithNewline(variable_name(variable))),
        None => Ok(()),
    }
}

/// Names a file that has a line for each variable, and returns 1.
pub fn environment_file(context: &mut Context, [buffer, size, ..]: Words) -> Result<u64> {
    let fd = write_lines(&context.data().process.launch.env)
        .map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO) as u16))?;
    let path = format!("/proc/self/fd/{fd}");
    if path.len() as u64 >= size {
        return Err(Errno::RANGE);
    }
    put_string(context, buffer, path.as_bytes()).map(|()| 1)
}

fn write_lines(variables: &[Vec<u8>]) -> io::Result<i32> {
    let text: Vec<u8> =
        variables.iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect();
    let mut file = File::from(rustix::fs::memfd_create("environment", MemfdFlags::CLOEXEC)?);
    file.write_all(&text)?;
    let moved = rustix::io::fcntl_dupfd_cloexec(&file, ENVIRONMENT_FD);
    Ok(moved.unwrap_or(file.into()).into_raw_fd())
}

fn argument<'a>(context: &'a Context, index: u64) -> Result<&'a [u8]> {
    context.data().process.launch.args.get(index as usize).map(Vec::as_slice).ok_or(Errno::INVAL)
}

fn put_string(context: &Context, buffer: u64, string: &[u8]) -> Result {
    memory(context).part(buffer as Address, string.len() as u32 + 1)?.fill(string).fill(&[0]);
    Ok(())
}

//! Compiles a wasm module in a fresh sandbox that holds nothing else.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::thread;

use libos_base::engine::Role;
use libos_base::pal::Outcome;
use libos_base::policy::Limits;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::Errno;

use super::event_loop::{Finished, Monitor};
use super::mode::Mode;
use super::sandbox::Sandbox;
use crate::cache::{CAPACITY, COMPILER_LIMITS, Cache, Compiler};
use crate::engine::Engine;
use crate::launch::{LaunchMode, Launcher, Streams};

/// What fills a cache.
pub fn compiler(engine: Engine, launcher: Launcher) -> Compiler {
    Box::new(move |limits, module, role| compile(&engine, launcher, limits, module, role))
}

/// The code goes to memory first, where it counts towards the compiler's limit.
fn compile(
    engine: &Engine,
    launcher: Launcher,
    limits: Limits,
    module: &File,
    role: Role,
) -> io::Result<File> {
    let mut config = engine.compiler(role);
    config.policy.limits = limits;
    let mut code = File::from(memfd_create(c"code", MemfdFlags::CLOEXEC)?);
    // A Rust program that finds a stream closed, and no `/dev/null` to put there, aborts.
    let null = File::options().write(true).open("/dev/null")?;
    let streams = Streams::new([module, &code, &null].map(|file| Some(file.as_fd())))?;
    // On a thread of its own, since that comes under a filter which does not allow for the cache.
    let run = move || {
        let sandbox = Sandbox::launch(launcher, LaunchMode::Image, &config, streams, None)?;
        Monitor::new(sandbox, Mode::Compiler).serve(None, &mut drop)
    };
    let finished = thread::Builder::new().spawn(run)?.join();
    if !matches!(finished, Ok(Ok(Finished { outcome: Outcome::Exited(0), .. }))) {
        return Err(Errno::NOEXEC.into());
    }
    // Holes take no memory, but would fill the disk.
    if code.metadata()?.len() > CAPACITY {
        return Err(Errno::FBIG.into());
    }
    code.rewind().map(|()| code)
}

/// The code of `module`, made as the cache would make it, but not kept there.
pub fn precompile(module: &[u8], role: Role) -> io::Result<File> {
    let mut copy = File::from(memfd_create(c"module", MemfdFlags::CLOEXEC)?);
    copy.write_all(module).and_then(|()| copy.rewind())?;
    for_this_host()?(COMPILER_LIMITS, &copy, role)
}

/// Puts the code of `module` in the caller's cache, unless it is there.
pub fn fill_cache(module: File, role: Role) -> io::Result<()> {
    let directory = host_os::cache_directory();
    let directory =
        directory.ok_or_else(|| io::Error::other("HOME and XDG_CACHE_HOME are unset"))?;
    Cache::at(&directory, for_this_host()?, Limits::default())?.fill(module, role)
}

fn for_this_host() -> io::Result<Compiler> {
    let engine = Engine::find().ok_or_else(|| io::Error::other("the engine cannot be reached"))?;
    Ok(compiler(engine, Launcher::for_this_host().map_err(io::Error::other)?))
}

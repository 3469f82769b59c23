//! `clathra compile`: fills the cache of compiled code.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::text::reason;
use libos_base::engine::Role;
use rustix::io::Errno;
use wasi_bridge::{compiler, progress};

/// A file that fails does not stop the others.
pub fn compile(files: &[PathBuf], is_for_domains: bool) -> Result<ExitCode> {
    let role = if is_for_domains { Role::Domain } else { Role::Program };
    let mut status = ExitCode::SUCCESS;
    for error in files.iter().filter_map(|path| compile_file(path, role).err()) {
        say(&error);
        status = error.status().into();
    }
    Ok(status)
}

fn compile_file(path: &Path, role: Role) -> Result<()> {
    let failure = |why: String| Error::new(format!("cannot compile {path:?}: {why}"));
    let open = || File::open(path).map_err(|error| failure(reason(&error)));
    if !path.is_file() && path.exists() {
        return Err(failure("it is not a regular file".into()));
    }
    compiler::validate(open()?, path).map_err(|error| failure(error.with_help()))?;
    let module = open()?;
    progress::while_compiling(&path.to_string_lossy(), || clathra_linux::fill_cache(module, role))
        .map_err(|error| failure(cause(&error)))
}

fn cause(error: &io::Error) -> String {
    match Errno::from_io_error(error) {
        Some(Errno::NOEXEC) => "the compiler failed, or needed more than 4G or 10 minutes".into(),
        Some(Errno::AGAIN) => "the cache is off while a sandbox can see it".into(),
        _ => format!("the cache cannot be used: {}", reason(error)),
    }
}

//! Finds the C library, which is clang's sysroot, or builds it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::text::{printable, reason};

use crate::{clang, port, sandbox, tarball};

/// How much of a failed build's output is shown.
const LAST_LINES: usize = 12;

fn name() -> String {
    format!("sysroot-{:016x}", port::VERSION)
}

/// The one that the user has built, or that was installed with the executable.
pub fn find() -> Option<PathBuf> {
    let built = host_os::data_directory().map(|it| it.join(name()));
    let installed =
        || Some(env::current_exe().ok()?.parent()?.parent()?.join("lib/clathra").join(name()));
    built.filter(|it| it.is_dir()).or_else(|| installed().filter(|it| it.is_dir()))
}

pub fn find_or_build(tarball: Option<&Path>) -> Result<PathBuf> {
    tarball.map(tarball::check).transpose()?;
    if let Some(library) = sandbox::mounted().or_else(find) {
        return Ok(library);
    }
    let clang = clang::find()?;
    let directory = host_os::data_directory();
    let directory =
        directory.ok_or_else(|| Error::new("HOME is unset, so the C library has no place"))?;
    let failed = |error: io::Error| {
        Error::new(format!("cannot build the C library in {directory:?}: {}", reason(&error)))
    };
    // `make -j` starts many compilers at once, and one of them is to build.
    let lock =
        fs::create_dir_all(&directory).and_then(|()| File::open(&directory)).map_err(failed)?;
    lock.lock().map_err(failed)?;
    let library = directory.join(name());
    if library.is_dir() {
        return Ok(library);
    }

    say("clathra: building the C library for wasm, once");
    let scratch = tempfile::Builder::new().prefix("clathra-cc.").tempdir().map_err(failed)?;
    let copy = scratch.path().join("musl.tar.gz");
    match tarball {
        Some(tarball) => fs::copy(tarball, &copy).map(drop).map_err(failed)?,
        None => tarball::download(&copy)?,
    }
    // What a build that was killed has left is replaced.
    let partial = directory.join("partial");
    let _ = fs::remove_dir_all(&partial);
    write_port(scratch.path()).map_err(failed)?;
    let mut build = Command::new("sh");
    build.arg(port::BUILD_SCRIPT).args([&copy, &partial]).env("CLANG", clang);
    let output = build.current_dir(scratch.path()).stdin(Stdio::null()).output().map_err(failed)?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        let lines: Vec<_> = errors.lines().map(printable).collect();
        let last = lines[lines.len().saturating_sub(LAST_LINES)..].to_vec();
        return Err(Error::new("cannot build the C library").list(last).help(clang::PACKAGES));
    }
    fs::rename(partial, &library).map_err(failed)?;
    Ok(library)
}

fn write_port(tree: &Path) -> io::Result<()> {
    port::FILES.iter().try_for_each(|(path, text)| {
        let path = tree.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, text)
    })
}

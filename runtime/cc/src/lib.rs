//! `clathra cc`: a C compiler for wasm with POSIX, as `musl-clang` is one for musl.
//!
//! It runs the user's clang for the target WALI, against a C library that it builds once, from
//! musl's release and the files in `port/`.
#![forbid(unsafe_code)]

mod arguments;
mod clang;
mod library;
mod port;
mod sandbox;
mod tarball;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::print;
use clathra_manifest::text::reason;

pub use self::sandbox::add_to;

pub fn command(args: Vec<OsString>) -> Result<ExitCode> {
    if let [first, tarball @ ..] = &args[..]
        && first == "--setup"
    {
        if tarball.len() > 1 {
            return Err(Error::new("--setup takes one tarball at most"));
        }
        let library = library::find_or_build(tarball.first().map(Path::new))?;
        return print(&[library.display().to_string()]).map(|()| ExitCode::SUCCESS);
    }
    let (args, clang) = (arguments::for_clang(args)?, clang::find()?);
    let config = library::find_or_build(None)?.join(port::CLANG_CONFIG);
    let error = Command::new(&clang).arg("--config").arg(config).args(args).exec();
    Err(Error::new(format!("cannot run {clang:?}: {}", reason(&error))))
}

//! `clathra cc` inside a sandbox, which is where `configure` can run what it has compiled.
//!
//! The library is mounted beside the wasm engine. Its `bin/clathra` is a link to that engine, which is
//! the whole command.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use libos_base::engine::TREE;
use libos_base::policy::{Config, HostAccess, Mount, Source};

use crate::library;

const COMMAND: &[u8] = b"clathra cc";

fn mount_point() -> PathBuf {
    Path::new(TREE).join("cc")
}

pub fn mounted() -> Option<PathBuf> {
    Some(mount_point()).filter(|it| it.is_dir())
}

/// Mounts the library, and puts the command last in `PATH`. With no library it does nothing, unless
/// the program's arguments or variables name the command: then the library is built first.
pub fn add_to(config: &mut Config) {
    let mut words = config.program.args.iter().chain(&config.program.env);
    let is_named = words.any(|word| word.windows(COMMAND.len()).any(|it| it == COMMAND));
    // The words may be only text, so a library that cannot be built does not stop the program.
    let build = || library::find_or_build(None).inspect_err(|it| warn(it.summary())).ok();
    let library = library::find().or_else(|| is_named.then(build)?);
    let Some(library) = library.and_then(|it| it.canonicalize().ok()) else { return };

    let bytes = |path: PathBuf| path.into_os_string().into_vec();
    let source = Source::Host { path: bytes(library), access: HostAccess::System };
    config.policy.mounts.push(Mount { path: bytes(mount_point()), source });
    if let Some(path) = config.program.env.iter_mut().find(|it| it.starts_with(b"PATH=")) {
        path.push(b':');
        path.extend(bytes(mount_point().join("bin")));
    }
}

fn warn(text: String) {
    clathra_manifest::output::say(format_args!("clathra: {text}"));
}

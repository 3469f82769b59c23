//! The user who runs this process: the effective IDs, and the XDG directories.

use std::env;
use std::path::PathBuf;

use libos_base::policy::User;
use rustix::process::{getegid, geteuid};

/// The IDs that this process's files have.
pub fn caller() -> User {
    User { uid: geteuid().as_raw(), gid: getegid().as_raw() }
}

/// Where the caller's compiled wasm code is kept, if there is a place for it.
pub fn cache_directory() -> Option<PathBuf> {
    xdg_directory("XDG_CACHE_HOME", ".cache")
}

/// Where the C library for wasm is built.
pub fn data_directory() -> Option<PathBuf> {
    xdg_directory("XDG_DATA_HOME", ".local/share")
}

fn xdg_directory(variable: &str, in_home: &str) -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(absolute(variable).or_else(|| Some(absolute("HOME")?.join(in_home)))?.join("clathra"))
}

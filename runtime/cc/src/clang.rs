//! Finds a clang that knows the target WALI.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use clathra_manifest::error::{Error, Result};

/// The variable that names a clang to use.
const VARIABLE: &str = "CLATHRA_CLANG";
const OLDEST: u32 = 22;
/// How many later releases are looked for by name.
const LATER: u32 = 12;

pub const PACKAGES: &str =
    "on Debian or Ubuntu: apt install clang-22 lld-22 libclang-rt-22-dev-wasm32 make";

pub fn find() -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let in_path =
        |name: &str| env::split_paths(&path).map(|it| it.join(name)).find(|it| it.is_file());
    if let Some(chosen) = env::var_os(VARIABLE) {
        return checked(chosen.into());
    }
    // The name of such a one says enough, which saves each compilation a run of it.
    if let Some(clang) = (OLDEST..=OLDEST + LATER).find_map(|it| in_path(&format!("clang-{it}"))) {
        return Ok(clang);
    }
    checked(in_path("clang").ok_or_else(|| unfit("there is none in PATH"))?)
}

fn checked(clang: PathBuf) -> Result<PathBuf> {
    match major_version(&clang) {
        Some(OLDEST..) => Ok(clang),
        Some(version) => Err(unfit(&format!("{clang:?} is clang {version}"))),
        None => Err(unfit(&format!("{clang:?} does not run"))),
    }
}

fn major_version(clang: &Path) -> Option<u32> {
    let output = Command::new(clang).arg("-dumpversion").output().ok()?;
    String::from_utf8(output.stdout).ok()?.split('.').next()?.trim().parse().ok()
}

fn unfit(why: &str) -> Error {
    Error::new(format!("`clathra cc` needs clang {OLDEST} or later, and {why}"))
        .help(format!("{PACKAGES}; or set {VARIABLE} to its path"))
}

//! Operations on paths, and conversions to and from the kernel's byte strings.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use crate::error::{Error, Result};
use crate::text::reason;

/// Takes `.` and `..` out of an absolute path, without regard to links.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    normal
}

/// As [`Path::join`], which would put a slash after a file if `rest` is empty.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// What a directory holds, in an order that does not depend on its file system.
pub fn sorted_names(directory: &Path) -> io::Result<Vec<OsString>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn to_bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

/// The relative path to a manifest's directory, `home`. `from` is absolute and has no link in it.
pub fn relative_path(from: &Path, home: &Path) -> Result<PathBuf> {
    let to = Path::new(".").join(home).canonicalize();
    let to = to.map_err(|error| Error::new(format!("the manifest: {}", reason(&error))))?;
    let shared = from.components().zip(to.components()).take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    Ok(up.chain(to.components().skip(shared)).collect())
}

//! Writing host files: atomic replacement, and durable creation.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, access};

use crate::error::{Error, Result};
use crate::text::reason;

/// The directory of a file that need not exist, and the file's path, with no link in either.
pub fn locate(file: &Path) -> Result<(PathBuf, PathBuf)> {
    let locate = || {
        let file = std::path::absolute(file)?;
        let parts = file.parent().zip(file.file_name()).filter(|_| !file.is_dir());
        let (directory, name) = parts.ok_or(io::ErrorKind::IsADirectory)?;
        directory.canonicalize().map(|directory| (directory.clone(), directory.join(name)))
    };
    locate().map_err(|error| cannot_write(file, &error))
}

/// As [`locate`], and refuses now what [`replace`] would refuse later.
pub fn locate_writable(file: &Path) -> Result<(PathBuf, PathBuf)> {
    let (directory, path) = locate(file)?;
    check_regular(&path)?;
    access(&directory, Access::WRITE_OK).map_err(|error| cannot_write(file, &error.into()))?;
    Ok((directory, path))
}

fn check_regular(path: &Path) -> Result<()> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(Error::new(format!("cannot write {path:?}: it is not a regular file")));
    }
    Ok(())
}

/// Writes by a rename, so that a sandbox which has the old file open goes on with that.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    check_regular(path)?;
    let temporary = path.with_added_extension(std::process::id().to_string());
    let written = fs::write(&temporary, bytes).and_then(|()| fs::rename(&temporary, path));
    written.map_err(|error| {
        let _ = fs::remove_file(&temporary);
        cannot_write(path, &error)
    })
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write {path:?}: {}", reason(error)))
}

/// Makes a durable file that only its owner can read.
pub(crate) fn write_new(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).inspect_err(|_| {
        let _ = fs::remove_file(path);
    })
}

/// Makes the name of a new file durable.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(Path::new(".").join(path.parent().unwrap_or(path)))?.sync_all()
}

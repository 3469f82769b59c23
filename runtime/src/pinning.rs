//! Hashes host trees into an index, and writes the files that `lock` and `sign` make.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use libos_base::abi::fs::NAME_MAX;
use libos_base::protected::index::{Entry, Leaves, Writer};
use libos_base::protected::{BLOCK_SIZE, Digest};
use rustix::fs::{Access, OFlags, access};

use crate::error::{Error, Result};
use crate::text::reason;
use crate::view::{sorted_names, to_bytes};

const CHUNK: usize = 256 * BLOCK_SIZE;
const MAX_DEPTH: usize = 256;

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
    let draft = path.with_added_extension(std::process::id().to_string());
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    written.map_err(|error| {
        let _ = fs::remove_file(&draft);
        cannot_write(path, &error)
    })
}

pub fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write {path:?}: {}", reason(error)))
}

/// Makes the tree at `top` the next mount of an index. Inside it, only what `is_wanted` is pinned.
pub fn pin(writer: &mut Writer, top: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<Digest> {
    let entry = Pinner { writer, is_wanted }.pin(top, 0)?;
    Ok(writer.root(entry))
}

struct Pinner<'a> {
    writer: &'a mut Writer,
    is_wanted: &'a dyn Fn(&Path) -> bool,
}

impl Pinner<'_> {
    fn pin(&mut self, path: &Path, depth: usize) -> Result<Entry> {
        let refuse = |why: &str| Error::new(format!("cannot pin {path:?}: {why}"));
        let failed = |error| refuse(&reason(&error));
        let metadata = fs::symlink_metadata(path).map_err(failed)?;
        if metadata.is_symlink() {
            return Ok(self.writer.link(&to_bytes(fs::read_link(path).map_err(failed)?)));
        }
        if metadata.is_file() {
            return self.pin_file(path, &metadata).map_err(failed);
        }
        if !metadata.is_dir() {
            return Err(refuse("it is not a file, a directory or a link"));
        }
        if depth == MAX_DEPTH {
            return Err(refuse(&format!("it is more than {MAX_DEPTH} directories deep")));
        }
        let mut entries = BTreeMap::new();
        for name in sorted_names(path).map_err(failed)? {
            let child = path.join(&name);
            if name.len() > NAME_MAX {
                return Err(refuse(&format!("the name {name:?} is too long")));
            }
            if (self.is_wanted)(&child) {
                entries.insert(to_bytes(name), self.pin(&child, depth + 1)?);
            }
        }
        Ok(self.writer.directory(metadata.mode(), &entries))
    }

    fn pin_file(&mut self, path: &Path, metadata: &Metadata) -> io::Result<Entry> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(path)?;
        let (mut leaves, mut chunk) = (Leaves::default(), Vec::new());
        loop {
            chunk.clear();
            let count = (&file).take(CHUNK as u64).read_to_end(&mut chunk)?;
            leaves.add(&chunk);
            if count < CHUNK {
                return Ok(self.writer.file(metadata.mode(), leaves));
            }
        }
    }
}

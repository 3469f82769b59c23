//! Copies a plain tree into a vault, in one commit.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use libos_core::abi::Errno;
use libos_core::abi::fs::{FileId, FileKind, Metadata};
use libos_core::abi::time::Timespec;
use libos_core::protected::vault::{GUEST, Place, ROOT, STORE_NAME, Store};
use rustix::fs::OFlags;

use super::store_file::StoreFile;
use super::{cannot_open, ensure_store, io_error, key};
use crate::error::{Error, Result};
use crate::text::{errno_reason, reason};
use crate::view::{sorted_names, to_bytes};

const CHUNK: u64 = 1 << 20;

pub fn import(key_file: &Path, from: &Path, vault: &Path) -> Result<()> {
    let key = key::read(key_file)?;
    let source = from.canonicalize().and_then(|path| fs::read_dir(&path).map(|_| path));
    let source = source.map_err(|error| cannot_import(from, &reason(&error)))?;
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&source));
    let holder = Path::new(".").join(vault.parent().unwrap_or(vault));
    if is_inside(if vault.exists() { vault } else { &holder }) {
        return Err(cannot_import(from, "the vault is inside it"));
    }
    if is_inside(key_file) {
        return Err(cannot_import(from, "the key is inside it, where a guest could then read it"));
    }

    let path = vault.join(STORE_NAME);
    match fs::create_dir(vault).and_then(|()| super::sync_holder(vault)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            return Err(super::refuse(&path, &reason(&error)));
        }
        _ => ensure_store(&path)?,
    }
    let store = StoreFile::claim(&path, true).and_then(|file| Store::open(file, &key));
    let store = store.map_err(|error| cannot_open(&path, error))?;
    let mut importer = Importer { store, seen: HashMap::new() };
    importer.fill_directory(from, ROOT)?;
    importer.store.commit().map_err(|error| cannot_import(from, &errno_reason(error)))
}

fn cannot_import(path: &Path, why: &str) -> Error {
    Error::new(format!("cannot import {path:?}: {why}"))
}

struct Importer {
    store: Store,
    /// The inodes of files with several names, by their host device and inode.
    seen: HashMap<(u64, u64), u64>,
}

impl Importer {
    fn fill_directory(&mut self, path: &Path, directory: u64) -> Result<()> {
        for name in sorted_names(path).map_err(|error| cannot_import(path, &reason(&error)))? {
            let path = path.join(&name);
            let failed = |error| cannot_import(&path, &reason(&error));
            let file = fs::symlink_metadata(&path).map_err(failed)?;
            let inode = self.copy(&path, &file, (directory, name.as_bytes())).map_err(failed)?;
            if file.is_dir() {
                self.fill_directory(&path, inode)?;
            }
            self.store.set_attributes(inode, &describe(&file)).map_err(io_error).map_err(failed)?;
        }
        Ok(())
    }

    /// Copies all but what a directory holds, and returns the inode.
    fn copy(&mut self, path: &Path, file: &fs::Metadata, place: Place<'_>) -> io::Result<u64> {
        if let Some(directory) = self.vacate(place, file.is_dir()).map_err(io_error)? {
            return Ok(directory);
        }
        let inode = match self.seen.get(&(file.dev(), file.ino())) {
            Some(&inode) => inode,
            None => self.make(path, file)?,
        };
        if !file.is_dir() && file.nlink() > 1 {
            self.seen.insert((file.dev(), file.ino()), inode);
        }
        self.store.link(place, inode).map(|()| inode).map_err(io_error)
    }

    /// Removes what has the name, unless that is a directory and `merge` is set.
    fn vacate(&mut self, place: Place<'_>, merge: bool) -> std::result::Result<Option<u64>, Errno> {
        let old = match self.store.lookup(place) {
            Err(Errno::NOENT) => return Ok(None),
            old => old?,
        };
        if merge && self.store.metadata(old)?.kind == FileKind::Directory {
            return Ok(Some(old));
        }
        self.store.remove(place)?;
        self.store.forget(old).map(|_| None)
    }

    fn make(&mut self, path: &Path, file: &fs::Metadata) -> io::Result<u64> {
        let like = describe(file);
        let target = match like.kind {
            FileKind::Symlink => to_bytes(fs::read_link(path)?),
            FileKind::CharDevice | FileKind::BlockDevice => {
                return Err(io::Error::other("it is a device"));
            }
            _ => Vec::new(),
        };
        let inode = self.store.create(&like, &target).map_err(io_error)?;
        if file.is_file() {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let source = File::options().read(true).custom_flags(flags).open(path)?;
            let (mut chunk, mut offset) = (Vec::new(), 0);
            while (&source).take(CHUNK).read_to_end(&mut chunk)? > 0 {
                self.store.write_all(inode, offset, &chunk).map_err(io_error)?;
                offset += chunk.len() as u64;
                chunk.clear();
            }
        }
        Ok(inode)
    }
}

fn describe(file: &fs::Metadata) -> Metadata {
    Metadata {
        uid: GUEST,
        gid: GUEST,
        accessed: Timespec { seconds: file.atime(), nanos: file.atime_nsec() },
        modified: Timespec { seconds: file.mtime(), nanos: file.mtime_nsec() },
        changed: Timespec { seconds: file.ctime(), nanos: file.ctime_nsec() },
        ..Metadata::new(FileId::default(), FileKind::of_mode(file.mode()), file.mode() & 0o7777)
    }
}

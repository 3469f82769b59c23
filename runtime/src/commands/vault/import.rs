//! Copies a plain tree into a vault, in one commit.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::files::sync_parent;
use clathra_manifest::paths::{sorted_names, to_bytes};
use clathra_manifest::text::{errno_reason, reason};
use clathra_manifest::vault::{cannot_open, ensure_store, key, refuse};
use libos_base::abi::fs::{FileId, FileKind, Metadata};
use libos_base::abi::time::Timespec;
use libos_base::abi::xattr::{Namespace, Xattr};
use libos_base::abi::{Errno, xattr};
use libos_base::protected::vault::{EntryName, GUEST, ROOT, STORE_NAME, Store};
use rustix::fs::{OFlags, SeekFrom, lgetxattr, llistxattr, seek};
use rustix::process::{getegid, geteuid};

use super::omissions::Omissions;
use super::store_file::{StoreFile, io_error};

const CHUNK: u64 = 1 << 20;

pub fn import(key_file: &Path, from: &Path, vault: &Path) -> Result<()> {
    let key = key::read(key_file)?;
    let source = from.canonicalize().and_then(|path| fs::read_dir(&path).map(|_| path));
    let source = source.map_err(|error| cannot_import(from, &reason(&error)))?;
    let top = fs::metadata(&source).map_err(|error| cannot_import(from, &reason(&error)))?;
    let is_inside = |path: &Path| path.canonicalize().is_ok_and(|path| path.starts_with(&source));
    let holder = Path::new(".").join(vault.parent().unwrap_or(vault));
    if is_inside(if vault.exists() { vault } else { &holder }) {
        return Err(cannot_import(from, "the vault is inside it"));
    }
    if is_inside(key_file) {
        return Err(cannot_import(from, "the key is inside it, where a guest could then read it"));
    }

    let path = vault.join(STORE_NAME);
    match fs::create_dir(vault).and_then(|()| sync_parent(vault)) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => {
            return Err(refuse(&path, &reason(&error)));
        }
        _ => ensure_store(&path)?,
    }
    let store = StoreFile::claim(&path, true).and_then(|file| Store::open_for_batch(file, &key));
    let store = store.map_err(|error| cannot_open(&path, error))?;
    let (seen, omissions) = Default::default();
    let (users, groups) = ([geteuid().as_raw(), top.uid()], [getegid().as_raw(), top.gid()]);
    let buffer = vec![0; xattr::SIZE_MAX];
    let mut importer = Importer { store, seen, users, groups, omissions, buffer };
    let imported = importer.import(from);
    match imported {
        Ok(()) => importer.omissions.report(),
        Err(_) => importer.store.abandon(),
    }
    imported
}

fn cannot_import(path: &Path, why: &str) -> Error {
    Error::new(format!("cannot import {path:?}: {why}"))
}

struct Importer {
    store: Store,
    /// The inodes of files with several names, by their host device and inode.
    seen: HashMap<(u64, u64), u64>,
    /// The owners that become the sandbox's own: the caller, and that of the top directory.
    users: [u32; 2],
    groups: [u32; 2],
    omissions: Omissions,
    /// For extended attributes.
    buffer: Vec<u8>,
}

impl Importer {
    fn import(&mut self, from: &Path) -> Result<()> {
        self.fill_directory(from, ROOT)?;
        let copied = self.copy_xattrs(&from.join("."), ROOT);
        copied.map_err(|error| cannot_import(from, &reason(&error)))?;
        self.store.sync_and_shrink().map_err(|error| cannot_import(from, &errno_reason(error)))
    }

    fn fill_directory(&mut self, path: &Path, directory: u64) -> Result<()> {
        for name in sorted_names(path).map_err(|error| cannot_import(path, &reason(&error)))? {
            let path = path.join(&name);
            let failed = |error| cannot_import(&path, &reason(&error));
            let file = fs::symlink_metadata(&path).map_err(failed)?;
            let inode = self.copy(&path, &file, (directory, name.as_bytes())).map_err(failed)?;
            if file.is_dir() {
                self.fill_directory(&path, inode)?;
            }
            self.copy_xattrs(&path, inode).map_err(failed)?;
            let like = self.describe(&file);
            self.store.set_attributes(inode, &like).map_err(io_error).map_err(failed)?;
        }
        Ok(())
    }

    /// Copies all but what a directory holds, and returns the inode.
    fn copy(&mut self, path: &Path, file: &fs::Metadata, place: EntryName<'_>) -> io::Result<u64> {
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
    fn vacate(
        &mut self,
        place: EntryName<'_>,
        merge: bool,
    ) -> std::result::Result<Option<u64>, Errno> {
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
        let like = self.describe(file);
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
            self.copy_contents(&source, inode)?;
        }
        Ok(inode)
    }

    /// Holes stay holes.
    fn copy_contents(&mut self, mut source: &File, inode: u64) -> io::Result<()> {
        let (mut chunk, mut offset) = (Vec::new(), 0);
        loop {
            offset = match seek(source, SeekFrom::Data(offset)) {
                Err(rustix::io::Errno::NXIO) => {
                    let size = source.metadata()?.len().max(offset);
                    return self.store.resize(inode, size).map_err(io_error);
                }
                // Some file systems know nothing of holes.
                found => found.unwrap_or(offset),
            };
            let end = seek(source, SeekFrom::Hole(offset)).ok().filter(|&end| end > offset);
            let length = end.map_or(CHUNK, |end| CHUNK.min(end - offset));
            source.seek(io::SeekFrom::Start(offset))?;
            chunk.clear();
            if source.take(length).read_to_end(&mut chunk)? == 0 {
                return Ok(());
            }
            self.store.write_all(inode, offset, &chunk).map_err(io_error)?;
            offset += chunk.len() as u64;
        }
    }

    fn copy_xattrs(&mut self, path: &Path, inode: u64) -> io::Result<()> {
        let names = match llistxattr(path, &mut self.buffer[..]) {
            Err(rustix::io::Errno::OPNOTSUPP) => return Ok(()),
            length => self.buffer[..length?].to_vec(),
        };
        // SELinux's label says where a file is on the host, and every file there has one.
        let is_wanted = |name: &&[u8]| !matches!(*name, b"" | b"security.selinux");
        for name in names.split(|&byte| byte == 0).filter(is_wanted) {
            if Namespace::split(name).is_none() {
                self.omissions.note("access control lists and other system attributes", path);
                continue;
            }
            let length = lgetxattr(path, name, &mut self.buffer[..])?;
            let (name, value) = (name.into(), self.buffer[..length].into());
            let set = Xattr::Set { name, value, must_be_new: false, must_exist: false };
            self.store.xattr(inode, set).map_err(io_error)?;
        }
        Ok(())
    }

    fn describe(&self, file: &fs::Metadata) -> Metadata {
        let stored = |id, own: [u32; 2]| if own.contains(&id) { GUEST } else { id };
        Metadata {
            uid: stored(file.uid(), self.users),
            gid: stored(file.gid(), self.groups),
            accessed: Timespec { seconds: file.atime(), nanos: file.atime_nsec() },
            modified: Timespec { seconds: file.mtime(), nanos: file.mtime_nsec() },
            changed: Timespec { seconds: file.ctime(), nanos: file.ctime_nsec() },
            ..Metadata::new(FileId::default(), FileKind::of_mode(file.mode()), file.mode() & 0o7777)
        }
    }
}

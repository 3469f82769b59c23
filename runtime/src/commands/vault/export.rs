//! Copies a vault out to a new plain tree.
//!
//! A guest chose what is in it. So every file is made anew, no link is followed, and no file
//! becomes a device or gains a privilege.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::say;
use clathra_manifest::paths::{as_path, sorted_names};
use clathra_manifest::text::{printable, reason};
use clathra_manifest::vault::{cannot_open, key, refuse};
use libos_base::abi::fs::{FileKind, Metadata};
use libos_base::abi::xattr::{Namespace, Xattr};
use libos_base::protected::vault::{GUEST, ROOT, STORE_NAME, Store};
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags, lsetxattr, mknodat, utimensat,
};

use super::omissions::Omissions;
use super::store_file::{StoreFile, io_error};

const CHUNK: usize = 1 << 20;

/// A file that cannot be copied is named, and the rest are copied all the same.
pub fn export(key_file: &Path, vault: &Path, to: &Path) -> Result<()> {
    let (key, path) = (key::read(key_file)?, vault.join(STORE_NAME));
    if vault.is_dir() && !path.exists() {
        return Err(refuse(&path, "the directory has no store"));
    }
    let store = StoreFile::claim(&path, false).and_then(|file| Store::open_to_read(file, &key));
    let (store, recovered) =
        store.map_err(|error| cannot_open(&path, error).maybe_help(None::<&str>))?;
    make_empty(to)
        .map_err(|error| Error::new(format!("cannot export to {to:?}: {}", reason(&error))))?;

    let (seen, directories, omissions) = Default::default();
    let buffer = vec![0; CHUNK];
    let mut exporter = Exporter { store, seen, directories, omissions, buffer, failures: 0 };
    exporter.fill_directory(ROOT, to);
    // Until now each had to stay open to its owner.
    while let Some((path, file)) = exporter.directories.pop() {
        let set = exporter.set_attributes(&path, &file);
        exporter.note(&path, set);
    }
    let copied = exporter.copy_xattrs(&to.join("."), ROOT);
    exporter.note(to, copied);
    exporter.omissions.report();
    let why = match (exporter.failures, recovered) {
        (0, Ok(())) => return Ok(()),
        (0, Err(_)) => {
            "the store is damaged or cut short, so its latest changes may be missing".into()
        }
        (count, _) => format!("{count} of the files failed"),
    };
    Err(Error::new(format!("the export is not whole: {why}")))
}

fn make_empty(directory: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(directory) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ if sorted_names(directory)?.is_empty() => Ok(()),
        _ => Err(ErrorKind::DirectoryNotEmpty.into()),
    }
}

struct Exporter {
    store: Store,
    /// Where each inode was first put.
    seen: HashMap<u64, PathBuf>,
    /// Outer before inner.
    directories: Vec<(PathBuf, Metadata)>,
    omissions: Omissions,
    buffer: Vec<u8>,
    failures: u64,
}

impl Exporter {
    fn note<T>(&mut self, path: &Path, outcome: io::Result<T>) -> Option<T> {
        let complain = |error: &io::Error| {
            say(printable(&format!("clathra: cannot export {path:?}: {}", reason(error))));
            self.failures += 1;
        };
        outcome.inspect_err(complain).ok()
    }

    fn fill_directory(&mut self, directory: u64, path: &Path) {
        let entries = self.store.list(directory).map_err(io_error);
        for entry in self.note(path, entries).unwrap_or_default() {
            let path = path.join(as_path(&entry.name));
            let copied = self.copy(entry.inode, &path);
            if self.note(&path, copied) == Some(FileKind::Directory) {
                self.fill_directory(entry.inode, &path);
            }
        }
    }

    /// Copies all but what a directory holds.
    fn copy(&mut self, inode: u64, path: &Path) -> io::Result<FileKind> {
        let file = self.store.metadata(inode).map_err(io_error)?;
        if let Some(first) = self.seen.get(&inode) {
            // The host refuses this for a directory, and so no cycle is followed.
            return fs::hard_link(first, path).map(|()| file.kind);
        }
        match file.kind {
            FileKind::Directory => DirBuilder::new().mode(0o700).create(path)?,
            FileKind::Regular => {
                let copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
                self.copy_contents(&file, &copy).inspect_err(|_| _ = fs::remove_file(path))?;
            }
            FileKind::Symlink => {
                symlink(as_path(&self.store.read_link(inode).map_err(io_error)?), path)?;
            }
            FileKind::Fifo => mknodat(CWD, path, FileType::Fifo, Mode::empty(), 0)?,
            FileKind::Socket => mknodat(CWD, path, FileType::Socket, Mode::empty(), 0)?,
            _ => return Err(io::Error::other("it is a device")),
        }
        self.seen.insert(inode, path.into());
        match file.kind {
            FileKind::Directory => self.directories.push((path.into(), file)),
            _ => self.set_attributes(path, &file)?,
        }
        Ok(file.kind)
    }

    fn copy_contents(&mut self, file: &Metadata, copy: &File) -> io::Result<()> {
        let (inode, mut offset) = (file.id.inode, 0);
        while let Some(data) =
            self.store.next_data(inode, offset..file.size, CHUNK).map_err(io_error)?
        {
            let bytes = &mut self.buffer[..(data.end - data.start) as usize];
            self.store.read(inode, data.start, bytes).map_err(io_error)?;
            copy.write_all_at(bytes, data.start)?;
            offset = data.end;
        }
        copy.set_len(file.size)
    }

    fn set_attributes(&mut self, path: &Path, file: &Metadata) -> io::Result<()> {
        // The rest is set even if this fails.
        let copied = self.copy_xattrs(path, file.id.inode);
        if file.kind != FileKind::Symlink {
            let kept = if file.kind == FileKind::Directory { 0o7777 } else { 0o1777 };
            if file.mode & !kept != 0 {
                self.omissions.note("set-ID bits", path);
            }
            fs::set_permissions(path, Permissions::from_mode(file.mode & kept))?;
        }
        let [last_access, last_modification] = [file.accessed, file.modified]
            .map(|time| Timespec { tv_sec: time.seconds, tv_nsec: time.nanos });
        let times = Timestamps { last_access, last_modification };
        utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        let [user, group] = [file.uid, file.gid].map(|id| Some(id).filter(|&id| id != GUEST));
        if user.or(group).is_some() && lchown(path, user, group).is_err() {
            self.omissions.note("other users' ownership", path);
        }
        copied
    }

    fn copy_xattrs(&mut self, path: &Path, inode: u64) -> io::Result<()> {
        let names = self.store.xattr(inode, Xattr::List).map_err(io_error)?;
        let (plain, privileged): (Vec<_>, Vec<_>) = (names.split(|&byte| byte == 0))
            .filter(|name| !name.is_empty())
            .partition(|name| Namespace::User.holds(name));
        if !privileged.is_empty() {
            self.omissions.note("trusted and security attributes", path);
        }
        plain.into_iter().try_for_each(|name| {
            let value = self.store.xattr(inode, Xattr::Get { name: name.into() });
            lsetxattr(path, name, &value.map_err(io_error)?, XattrFlags::empty()).map_err(|error| {
                let (name, why) = (String::from_utf8_lossy(name), reason(&error.into()));
                io::Error::other(format!("its attribute {name:?}: {why}"))
            })
        })
    }
}

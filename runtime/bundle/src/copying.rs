//! Copies host trees into a bundle, and compiles the wasm programs among their files.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::{as_path, sorted_names, to_bytes};
use clathra_manifest::plan::SYSTEM_DIRECTORIES;
use clathra_manifest::quantity::Size;
use clathra_manifest::request::Pin;
use clathra_manifest::text::reason;
use clathra_manifest::vault::key;
use clathra_manifest::view::{Stored, View};
use libos_base::abi::fs::{FileKind, NAME_MAX};
use libos_base::binfmt::is_wasm;
use libos_base::engine::{Launch, Role};
use libos_base::policy::Outline;
use libos_base::protected::bundle::code_name;
use libos_base::protected::index;
use libos_base::protected::index::Entry;
use rustix::fs::OFlags;

use crate::archive::{Archive, Children, check_size};
use crate::format::{MAX_DEPTH, MAX_LISTING};
use crate::outline;

/// The time of a file that keeps none. Some programs take 0 to mean that a file is absent.
pub const NO_TIME: i64 = 1;

/// As much of a file as the kernel reads to learn its kind.
const HEAD: u64 = 1024;

type Child = (Entry, i64);

pub struct Copier<'a> {
    pub archive: Archive,
    /// Compiled code, by its name.
    pub code: Children,
    pub warnings: Vec<String>,
    view: &'a View,
    /// The guest paths that are known to be used.
    needed: &'a HashSet<PathBuf>,
    keys: Vec<Metadata>,
    /// What wasm files are compiled for, if they are.
    precompile: Option<Role>,
    /// The size of what `list` and `stat` mounts show.
    outlines: u64,
}

impl<'a> Copier<'a> {
    /// No file among `keys` is ever copied.
    pub fn new(
        archive: Archive,
        view: &'a View,
        needed: &'a HashSet<PathBuf>,
        keys: &[PathBuf],
        precompile: Option<Role>,
    ) -> Self {
        let keys = keys.iter().filter_map(|key| key.metadata().ok()).collect();
        let (code, warnings) = Default::default();
        Self { archive, code, warnings, view, needed, keys, precompile, outlines: 0 }
    }

    /// Copies all that a guest would see of `host`, at `place`.
    pub fn tree(&mut self, host: &Path, place: &Path) -> Result<Child> {
        self.one(host, place, |copier| {
            let mut children = Children::new();
            for name in sorted_names(host).map_err(|error| cannot_pack(host, &error))? {
                let (host, place) = (host.join(&name), place.join(&name));
                if copier.is_wanted(&host, &place) {
                    children.insert(to_bytes(name), copier.tree(&host, &place)?);
                }
            }
            Ok(children)
        })
    }

    /// As [`tree`](Self::tree), for a tree that must be as it was when it was locked.
    pub fn locked(&mut self, host: &Path, place: &Path, pin: &Pin) -> Result<Child> {
        let index = File::open(&pin.index).map_err(|error| cannot_pack(&pin.index, &error))?;
        let top = index::root(&Stored(&index), &pin.sha256).map_err(|_| changed(&pin.index))?;
        self.pinned(host, place, &top.entry, &index)
    }

    fn pinned(&mut self, host: &Path, place: &Path, pinned: &Entry, index: &File) -> Result<Child> {
        let copy = self.one(host, place, |copier| {
            if pinned.size() > MAX_LISTING {
                let why = format!("a listing is at most {}", Size(MAX_LISTING));
                return Err(cannot_pack(host, &io::Error::other(why)));
            }
            let mut children = Children::new();
            for (name, child) in pinned.listing(&Stored(index)).map_err(|_| changed(host))? {
                let (host, place) = (host.join(as_path(&name)), place.join(as_path(&name)));
                if copier.is_wanted(&host, &place) {
                    children
                        .insert(name.into(), copier.pinned(&host, &place, &child.entry, index)?);
                }
            }
            Ok(children)
        })?;
        let identity = |it: &Entry| {
            let contents = (it.kind() != FileKind::Directory).then(|| (it.size(), *it.digest()));
            (it.kind(), it.permissions(), contents)
        };
        if identity(&copy.0) == identity(pinned) { Ok(copy) } else { Err(changed(host)) }
    }

    /// Copies a file or a link; or a directory, with what `children` puts in it.
    pub fn one(
        &mut self,
        host: &Path,
        place: &Path,
        children: impl FnOnce(&mut Self) -> Result<Children>,
    ) -> Result<Child> {
        let failed = |error| cannot_pack(host, &error);
        let refuse = |why: &str| Err(failed(io::Error::other(why)));
        let metadata = fs::symlink_metadata(host).map_err(failed)?;
        // In the bundle it lies at most two deeper than in the view.
        if place.iter().count() + 2 > MAX_DEPTH {
            return refuse("it is nested too deep");
        }
        if host.file_name().is_some_and(|name| name.len() > NAME_MAX) {
            return refuse("its name is too long");
        }
        let entry = if metadata.is_file() {
            self.file(host, place, &metadata)
        } else if metadata.is_symlink() {
            fs::read_link(host).and_then(|target| self.archive.link(&to_bytes(target)))
        } else if metadata.is_dir() {
            let children = children(self)?;
            self.archive.directory(metadata.mode(), &children)
        } else {
            return refuse("it is not a file, a directory or a link");
        };
        Ok((entry.map_err(failed)?, time_of(host, metadata.mode(), metadata.mtime())))
    }

    /// Copies what a `list` or `stat` mount shows of `host`.
    pub fn outline(&mut self, host: &Path, shown: &Outline) -> Result<Child> {
        let record = outline::encode(shown);
        self.outlines += record.len() as u64;
        if self.outlines > outline::MAX_BYTES {
            let why = format!("a bundle's lists of names are at most {}", Size(outline::MAX_BYTES));
            return Err(cannot_pack(host, &io::Error::other(why)));
        }
        let record = self.archive.file(0o644, &record[..]);
        let time = time_of(host, shown.mode, shown.modified.seconds);
        Ok((record.map_err(|error| cannot_pack(host, &error))?, time))
    }

    /// What another mount covers is no part of this one.
    fn is_wanted(&self, host: &Path, place: &Path) -> bool {
        !self.archive.is_at(host) && self.view.mount_of(place).is_none_or(|(at, _)| at != place)
    }

    fn file(&mut self, host: &Path, place: &Path, metadata: &Metadata) -> io::Result<Entry> {
        check_size(metadata.len())?;
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).custom_flags(flags).open(host)?;
        let mut head = Vec::new();
        (&file).take(HEAD).read_to_end(&mut head)?;
        let is_it = |key: &Metadata| (key.dev(), key.ino()) == (metadata.dev(), metadata.ino());
        if self.keys.iter().any(is_it) || key::starts_a_key(&head) {
            return Err(io::Error::other("it is a key, and no bundle holds one"));
        }

        let is_program = metadata.mode() & 0o111 != 0 || self.needed.contains(place);
        let is_compiled = is_program && metadata.len() <= Launch::MAX_FILE_SIZE && is_wasm(&head);
        let Some(role) = self.precompile.filter(|_| is_compiled) else {
            return self.archive.file(metadata.mode(), head.chain(file));
        };
        let mut module = head;
        (&file).read_to_end(&mut module)?;
        let entry = self.archive.file(metadata.mode(), &module[..])?;
        let name = code_name(&entry).into_bytes();
        if !self.code.contains_key(&name) {
            match clathra_linux::precompile(&module, role) {
                Ok(code) => _ = self.code.insert(name, (self.archive.file(0o644, code)?, NO_TIME)),
                Err(_) => self.warnings.push(format!(
                    "{place:?} cannot be compiled here, so each run will try to compile it"
                )),
            }
        }
        Ok(entry)
    }
}

/// Installed files keep their times, which are their packages'. Python judges its cached code by them.
fn time_of(host: &Path, mode: u32, modified: i64) -> i64 {
    let is_installed = SYSTEM_DIRECTORIES.iter().any(|directory| host.starts_with(directory));
    if is_installed && FileKind::of_mode(mode) == FileKind::Regular { modified } else { NO_TIME }
}

pub fn cannot_pack(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot pack {path:?}: {}", reason(error)))
}

fn changed(path: &Path) -> Error {
    Error::new(format!("cannot pack {path:?}: it has changed since the manifest was locked"))
        .help("run `clathra lock` again, or pack the manifest that is not locked")
}

//! `clathra lock`: pins a manifest's `trusted` mounts as they are now.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use libos_core::abi::fs::NAME_MAX;
use libos_core::protected::BLOCK_SIZE;
use libos_core::protected::index::{Entry, Leaves, Writer};
use rustix::fs::OFlags;

use crate::error::{Error, Result};
use crate::manifest::Draft;
use crate::plan::find_host;
use crate::request::MountKind;
use crate::text::reason;
use crate::view::{sorted_names, to_bytes};

const CHUNK: usize = 256 * BLOCK_SIZE;
const MAX_DEPTH: usize = 256;

pub fn lock(file: &Path, output: &Path) -> Result<ExitCode> {
    let draft = Draft::load(file)?;
    let (directory, output) = locate(output)?;
    let index = output.with_added_extension("index");
    let mut trees = Vec::new();
    for mount in &draft.request.mounts {
        if let MountKind::Trusted { host, .. } = &mount.kind {
            trees.push((mount, find_host(mount, host)?));
        }
    }

    let mut pinner = Pinner { writer: Writer::new(trees.len()), outputs: [&output, &index] };
    let mut pins = Vec::new();
    for (mount, top) in &trees {
        let entry = pinner.pin(top, 0).map_err(|error| error.at(mount.location.clone()))?;
        pins.push(pinner.writer.root(entry));
    }
    let text = draft.locked(&directory, Path::new(index.file_name().unwrap_or_default()), &pins)?;
    if !pins.is_empty() {
        replace(&index, &pinner.writer.finish())?;
    }
    replace(&output, text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

/// The directory of a file that need not exist, and the file's path, with no link in either.
fn locate(file: &Path) -> Result<(PathBuf, PathBuf)> {
    let locate = || {
        let file = std::path::absolute(file)?;
        let parts = file.parent().zip(file.file_name()).filter(|_| !file.is_dir());
        let (directory, name) = parts.ok_or(io::ErrorKind::IsADirectory)?;
        directory.canonicalize().map(|directory| (directory.clone(), directory.join(name)))
    };
    locate().map_err(|error| cannot_write(file, &error))
}

/// Writes by a rename, so that a sandbox which has the old file open goes on with that.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    if path.metadata().is_ok_and(|file| !file.is_file()) {
        return Err(Error::new(format!("cannot write {path:?}: it is not a regular file")));
    }
    let draft = path.with_added_extension(std::process::id().to_string());
    let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    written.map_err(|error| {
        let _ = fs::remove_file(&draft);
        cannot_write(path, &error)
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write {path:?}: {}", reason(error)))
}

struct Pinner<'a> {
    writer: Writer,
    /// These are about to change, and so are left out of any tree that they are in.
    outputs: [&'a Path; 2],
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
            if !self.outputs.contains(&&*child) {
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

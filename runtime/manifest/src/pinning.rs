//! Hashes host trees into the index of a trusted mount.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use libos_base::abi::fs::NAME_MAX;
use libos_base::protected::index::{Entry, Leaves, Writer};
use libos_base::protected::{BLOCK_SIZE, Digest};
use rustix::fs::OFlags;

use crate::error::{Error, Result};
use crate::paths::{sorted_names, to_bytes};
use crate::text::reason;

const CHUNK: usize = 256 * BLOCK_SIZE;
const MAX_DEPTH: usize = 256;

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

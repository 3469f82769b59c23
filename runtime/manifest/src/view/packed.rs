//! Path look-up inside a bundle, on the host.

use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libos_base::abi::fs::FileKind;
use libos_base::abi::{Errno, Result};
use libos_base::protected::index::Entry;
use libos_base::protected::{ReadAt, bundle};

use crate::paths::as_path;

/// A host file that holds an index, or a bundle.
pub struct Stored<'a>(pub &'a File);

impl ReadAt for Stored<'_> {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        FileExt::read_exact_at(self.0, into, offset).map_err(|_| Errno::IO)
    }
}

/// What is `inside` the tree `top`, with its target if it is a link.
pub fn find(bundle: &Path, top: Entry, inside: &Path) -> Option<(Entry, Option<PathBuf>)> {
    let file = File::open(bundle).ok()?;
    let entry = inside.iter().try_fold(top, |directory, name| {
        Some(bundle::child(&Stored(&file), &directory, name.as_bytes()).ok()?.entry)
    })?;
    let target = (entry.kind() == FileKind::Symlink).then(|| entry.text(&Stored(&file)));
    Some((entry, target.transpose().ok()?.map(|target| as_path(&target).into())))
}

//! What the kernel knows of a bundle: it is an [index](super::index) that holds its files' bytes
//! too.
//!
//! A file's bytes start at a block of the bundle, and end where its Merkle tree begins. The rest of
//! the format, which `docs/bundles.md` gives, is the host's business.

use alloc::format;
use alloc::string::String;

use super::ReadAt;
use super::index::{Entry, Numbered};
use crate::abi::fs::FileKind;
use crate::abi::{Errno, Result};

/// What `directory` has under `name`.
pub fn child(bundle: &(impl ReadAt + ?Sized), directory: &Entry, name: &[u8]) -> Result<Numbered> {
    if directory.kind() != FileKind::Directory {
        return Err(Errno::NOTDIR);
    }
    directory.listing(bundle)?.get(name).copied().ok_or(Errno::NOENT)
}

/// Where in the bundle the bytes of `file` start.
pub fn start_of(file: &Entry) -> Result<u64> {
    file.offset().checked_sub(file.size()).ok_or(Errno::IO)
}

/// What the compiled code of `module` is called.
pub fn code_name(module: &Entry) -> String {
    let digits: String = module.digest().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{digits}-{}", module.size())
}

//! The layout of a bundle's file, and its limits.
//!
//! After its header a bundle is one tree, in the form of a trusted mount's index, so the hash of its
//! top vouches for everything in it. Every later release must read what this one writes.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use libos_base::protected::BLOCK_SIZE;
use libos_base::protected::index::Entry;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const MAGIC: [u8; 8] = *b"CLATHBDL";
pub const VERSION: u32 = 1;

/// What a signature is for.
pub const CONTEXT: &str = "clathra bundle 1";

/// The names at the top of the tree.
pub const MANIFEST: &str = "manifest";
pub const MOUNTS: &str = "mounts";
pub const SYSTEM: &str = "system";
/// A release loads only its own code, since it may compile a module otherwise than the last did.
pub const CODE: &str = concat!("code-", env!("CARGO_PKG_VERSION"));

pub const MAX_BYTES: u64 = 64 << 30;
pub const MAX_ENTRIES: u64 = 1 << 20;
pub const MAX_LISTING: u64 = 16 << 20;
/// For the listings and the links' targets together, which are read at each start.
pub const MAX_INDEX: u64 = 512 << 20;
/// Counted from the top of the bundle.
pub const MAX_DEPTH: usize = 256;

/// A larger bundle is not read whole at each start, so only `check` looks at its checksum. The hashes
/// vouch for every byte that a run uses.
pub const MAX_SUMMED: u64 = 256 << 20;

/// How much is read at a time.
pub const CHUNK: usize = 64 * BLOCK_SIZE;

/// The first block.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    pub version: U32,
    /// The CRC-32 of all that follows it. It tells of accidents, and vouches for nothing.
    pub checksum: U32,
    /// Of the whole bundle.
    pub size: U64,
    pub top: Entry,
    /// How much of `signature` is one.
    pub signature_length: U32,
    pub signature: [u8; BLOCK_SIZE - 80],
}

/// Whether `path` leads to a file that starts as a bundle does.
pub fn is_bundle(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == MAGIC
}

/// What [`Header::checksum`] should be, for a bundle of `size` bytes.
pub fn checksum(file: &File, size: u64) -> io::Result<u32> {
    let (mut hasher, mut buffer) = (crc32fast::Hasher::new(), vec![0; CHUNK]);
    for offset in (std::mem::offset_of!(Header, size) as u64..size).step_by(CHUNK) {
        let chunk = &mut buffer[..(size - offset).min(CHUNK as u64) as usize];
        file.read_exact_at(chunk, offset)?;
        hasher.update(chunk);
    }
    Ok(hasher.finalize())
}

//! glibc's `/etc/ld.so.cache`.
//!
//! The host's tells of all that is installed there, and changes with each package. An enclave gets
//! one that lists only its own libraries.

use std::ffi::CStr;

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub const PATH: &str = "/etc/ld.so.cache";

const MAGIC: [u8; 20] = *b"glibc-ld.so.cache1.1";
/// The flags of a library for glibc on x86-64.
const NATIVE: u32 = 0x0303;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 20],
    entries: U32,
    text_length: U32,
    optional: [u8; 20],
}

/// Its strings are at offsets from the header.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    flags: U32,
    name: U32,
    path: U32,
    unused: U32,
    capabilities: U64,
}

/// Names and paths, in the order that the loader's binary search expects.
pub type Libraries = Vec<(Vec<u8>, Vec<u8>)>;

/// The libraries that suit every x86-64 processor. `None` for a file of another format.
pub fn parse(file: &[u8]) -> Option<Libraries> {
    // Before glibc 2.32, a table of an older format comes first.
    let file = &file[file.windows(MAGIC.len()).position(|bytes| bytes == MAGIC)?..];
    let (header, rest) = Header::read_from_prefix(file).ok()?;
    let (entries, _) =
        <[Entry]>::ref_from_prefix_with_elems(rest, header.entries.get() as usize).ok()?;
    let text = |at: U32| {
        Some(CStr::from_bytes_until_nul(file.get(at.get() as usize..)?).ok()?.to_bytes().to_vec())
    };
    let plain = entries.iter().filter(|entry| entry.flags == NATIVE && entry.capabilities == 0);
    plain.map(|entry| Some((text(entry.name)?, text(entry.path)?))).collect()
}

pub fn write(libraries: &Libraries) -> Vec<u8> {
    let start = size_of::<Header>() + libraries.len() * size_of::<Entry>();
    let mut text = Vec::new();
    let mut store = |string: &[u8]| {
        let at = start + text.len();
        text.extend(string.iter().chain(&[0]));
        U32::new(at as u32)
    };
    let entry = |(name, path): &(Vec<u8>, Vec<u8>)| Entry {
        flags: NATIVE.into(),
        name: store(name),
        path: store(path),
        ..Entry::new_zeroed()
    };
    let entries: Vec<_> = libraries.iter().map(entry).collect();
    let header = Header {
        magic: MAGIC,
        entries: (entries.len() as u32).into(),
        text_length: (text.len() as u32).into(),
        ..Header::new_zeroed()
    };
    [header.as_bytes(), entries.as_bytes(), &text].concat()
}

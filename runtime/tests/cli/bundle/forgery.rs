//! Writes bundles that `pack` never would, by the format in `docs/bundles.md`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use libos_base::protected::BLOCK_SIZE;
use libos_base::protected::index::{Entry, Leaves, Writer};
use zerocopy::IntoBytes;

pub struct Forgery(Vec<u8>);

impl Forgery {
    pub fn new() -> Self {
        Self(vec![0; BLOCK_SIZE])
    }

    pub fn file(&mut self, contents: impl AsRef<[u8]>) -> Entry {
        self.0.resize(self.0.len().next_multiple_of(BLOCK_SIZE), 0);
        self.0.extend(contents.as_ref());
        let mut leaves = Leaves::default();
        leaves.add(contents.as_ref());
        self.add(|writer| writer.file(0o644, leaves))
    }

    pub fn directory(&mut self, children: &[(&str, Entry)]) -> Entry {
        let children = children.iter().map(|&(name, entry)| (name.into(), (entry, 1))).collect();
        self.add(|writer| writer.dated(0o755, &children))
    }

    /// A directory whose listing has the name `a` for `child` so many times over.
    pub fn repeating(&mut self, child: Entry, count: usize) -> Entry {
        let listing = [child.as_bytes(), b"\x01a"].concat().repeat(count);
        let mut entry = self.add(|writer| writer.link(&listing));
        entry.as_mut_bytes()[..4].copy_from_slice(&0o040755_u32.to_le_bytes());
        entry
    }

    /// A bundle with this manifest, the tree of its first mount, and compiled code.
    pub fn finish(mut self, manifest: &str, tree: Entry, code: &[(&str, Entry)]) -> Vec<u8> {
        let top = [
            ("manifest", self.file(manifest)),
            ("mounts", self.directory(&[("0", tree)])),
            (concat!("code-", env!("CARGO_PKG_VERSION")), self.directory(code)),
        ];
        let top = self.directory(&top);
        let size = (self.0.len() as u64).to_le_bytes();
        let header = [&b"CLATHBDL\x01\0\0\0\0\0\0\0"[..], &size, top.as_bytes()].concat();
        self.0[..header.len()].copy_from_slice(&header);
        with_checksum(self.0)
    }

    fn add(&mut self, make: impl FnOnce(&mut Writer) -> Entry) -> Entry {
        let mut writer = Writer::at(self.0.len() as u64);
        let entry = make(&mut writer);
        self.0.extend(writer.finish());
        entry
    }
}

/// Makes the checksum right, whatever else is wrong.
pub fn with_checksum(mut bundle: Vec<u8>) -> Vec<u8> {
    let sum = crc32fast::hash(&bundle[16..]);
    bundle[12..16].copy_from_slice(&sum.to_le_bytes());
    bundle
}

/// Writes `bundle` with a hole before its top listing, so that it has `size` bytes. Its checksum is
/// left as it was.
pub fn write_with_hole(path: &str, mut bundle: Vec<u8>, size: u64) {
    let start = u64::from_le_bytes(*bundle[36..].first_chunk().unwrap());
    let listing = bundle.split_off(start as usize);
    let start = size - listing.len() as u64;
    bundle[16..24].copy_from_slice(&size.to_le_bytes());
    bundle[36..44].copy_from_slice(&start.to_le_bytes());
    let file = File::create(path).unwrap();
    file.write_all_at(&bundle, 0).and_then(|()| file.write_all_at(&listing, start)).unwrap();
}

//! Writes bundles that `pack` never would, by the format in `docs/bundles.md`.

use libos_core::protected::BLOCK_SIZE;
use libos_core::protected::index::{Entry, Leaves, Writer};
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

//! Writes a bundle's file atomically, from the leaves of its tree up.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clathra_keys::SigningKey;
use clathra_manifest::quantity::Size;
use libos_base::abi::fs::FileKind;
use libos_base::protected::BLOCK_SIZE;
use libos_base::protected::index::{Entry, Leaves, Writer};
use zerocopy::{FromZeros, IntoBytes};

use crate::format::{
    CHUNK, CONTEXT, Header, MAGIC, MAX_BYTES, MAX_ENTRIES, MAX_INDEX, MAX_LISTING, VERSION,
    checksum,
};

/// What a directory holds, each with its time.
pub type Children = BTreeMap<Vec<u8>, (Entry, i64)>;

/// Dropped before it is finished, it leaves nothing behind.
pub struct Archive {
    output: PathBuf,
    temporary: PathBuf,
    file: BufWriter<File>,
    size: u64,
    entries: u64,
    /// The size of its listings and links.
    index: u64,
}

impl Archive {
    pub fn create(output: &Path) -> io::Result<Self> {
        if output.metadata().is_ok_and(|file| !file.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let temporary = output.with_added_extension(std::process::id().to_string());
        let file = BufWriter::new(File::create_new(&temporary)?);
        let mut archive =
            Self { output: output.into(), temporary, file, size: 0, entries: 0, index: 0 };
        archive.append(Header::new_zeroed().as_bytes()).map(|()| archive)
    }

    /// Whether `path` is the bundle, which cannot hold itself.
    pub fn is_at(&self, path: &Path) -> bool {
        path == self.output || path == self.temporary
    }

    pub fn file(&mut self, permissions: u32, mut contents: impl Read) -> io::Result<Entry> {
        let gap = self.size.next_multiple_of(BLOCK_SIZE as u64) - self.size;
        self.append(&[0; BLOCK_SIZE][..gap as usize])?;
        let (mut leaves, mut chunk) = (Leaves::default(), Vec::with_capacity(CHUNK));
        loop {
            chunk.clear();
            let count = contents.by_ref().take(CHUNK as u64).read_to_end(&mut chunk)?;
            leaves.add(&chunk);
            self.append(&chunk)?;
            if count < CHUNK {
                return self.entry(|writer| writer.file(permissions, leaves));
            }
        }
    }

    pub fn link(&mut self, target: &[u8]) -> io::Result<Entry> {
        self.entry(|writer| writer.link(target))
    }

    pub fn directory(&mut self, permissions: u32, children: &Children) -> io::Result<Entry> {
        let entry = self.entry(|writer| writer.dated(permissions, children))?;
        if entry.size() > MAX_LISTING {
            return Err(io::Error::other(format!("a listing is at most {}", Size(MAX_LISTING))));
        }
        Ok(entry)
    }

    pub fn finish(mut self, top: Entry, key: Option<&SigningKey>) -> io::Result<()> {
        let signature = key.map(|key| key.sign_digest(CONTEXT, &top.pin())).unwrap_or_default();
        let mut header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            size: self.size.into(),
            top,
            signature_length: (signature.len() as u32).into(),
            ..Header::new_zeroed()
        };
        header.signature[..signature.len()].copy_from_slice(&signature);
        self.file.flush()?;
        let file = self.file.get_ref();
        file.write_all_at(header.as_bytes(), 0)?;
        header.checksum = checksum(file, self.size)?.into();
        file.write_all_at(header.as_bytes(), 0)?;
        file.sync_all()?;
        fs::rename(&self.temporary, &self.output)
    }

    fn entry(&mut self, make: impl FnOnce(&mut Writer) -> Entry) -> io::Result<Entry> {
        self.entries += 1;
        if self.entries > MAX_ENTRIES {
            return Err(io::Error::other(format!("a bundle holds at most {MAX_ENTRIES} files")));
        }
        let mut writer = Writer::at(self.size);
        let entry = make(&mut writer);
        if entry.kind() != FileKind::Regular {
            self.index += entry.size();
        }
        if self.index > MAX_INDEX {
            let most = Size(MAX_INDEX);
            return Err(io::Error::other(format!(
                "a bundle's listings and links are at most {most}"
            )));
        }
        self.append(&writer.finish()).map(|()| entry)
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.size += bytes.len() as u64;
        check_size(self.size)?;
        self.file.write_all(bytes)
    }
}

impl Drop for Archive {
    fn drop(&mut self) {
        // After the rename there is nothing to remove.
        let _ = fs::remove_file(&self.temporary);
    }
}

pub fn check_size(bytes: u64) -> io::Result<()> {
    if bytes > MAX_BYTES {
        return Err(io::Error::other(format!("a bundle is at most {}", Size(MAX_BYTES))));
    }
    Ok(())
}

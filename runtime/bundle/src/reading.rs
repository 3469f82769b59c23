//! Opens and validates an untrusted bundle. Once it is open, its tree is known to be well formed.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use clathra_keys::PublicKey;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::quantity::Size;
use clathra_manifest::text::reason;
use clathra_manifest::view::Stored;
use libos_base::abi::fs::{FileKind, PATH_MAX};
use libos_base::protected::bundle::start_of;
use libos_base::protected::index::{Entry, Listing, Verifier};
use libos_base::protected::{BLOCK_SIZE, Digest, ReadAt};
use zerocopy::{FromZeros, IntoBytes};

use crate::format::{
    CHUNK, CONTEXT, Header, MAGIC, MAX_BYTES, MAX_DEPTH, MAX_ENTRIES, MAX_INDEX, MAX_LISTING,
    MAX_SUMMED, VERSION, checksum,
};

pub struct Bundle {
    /// As the user named it.
    pub name: PathBuf,
    /// Absolute, with no link in it.
    pub path: PathBuf,
    pub size: u64,
    /// It vouches for all that the bundle holds.
    pub pin: Digest,
    /// The key that has signed the pin.
    pub signer: Option<PublicKey>,
    file: File,
    checksum: u32,
    pub(crate) top: Entry,
}

/// How much a tree holds.
#[derive(Default)]
pub struct TreeStats {
    entries: u64,
    /// Of listings and links too.
    stored: u64,
    /// Of listings and links alone.
    index: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Bundle {
    pub fn open(name: &Path) -> Result<Self> {
        let refuse = |why: &str| Error::new(format!("bundle {name:?} {why}"));
        let unreadable = |error| unreadable(name, &error);
        let path = name.canonicalize().map_err(unreadable)?;
        let file = File::open(&path).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();

        let mut header = Header::new_zeroed();
        let start = &mut header.as_mut_bytes()[..length.min(BLOCK_SIZE as u64) as usize];
        file.read_exact_at(start, 0).map_err(unreadable)?;
        let Header { magic, version, size, top, .. } = header;
        let size = size.get();
        if version != VERSION && length >= (MAGIC.len() + size_of_val(&version)) as u64 {
            return Err(refuse(&format!("has format version {version}, which is unknown"))
                .help(format!("this Clathra reads version {VERSION}; a newer one may read it")));
        }
        if length > MAX_BYTES {
            return Err(refuse(&format!("is larger than {}", Size(MAX_BYTES))));
        }
        if length < size.max(BLOCK_SIZE as u64) {
            return Err(refuse(&format!("is cut short, at {length} bytes")).help("copy it again"));
        }
        let (pin, checksum) = (top.pin(), header.checksum.get());
        let mut bundle =
            Self { name: name.into(), path, size, pin, signer: None, file, checksum, top };
        if size <= MAX_SUMMED {
            bundle.check_sum()?;
        }
        // The top listing is written last.
        if magic != MAGIC || length != size || top.offset().checked_add(top.size()) != Some(size) {
            return Err(bundle.damaged("its size is wrong").help("copy it again"));
        }
        if header.signature_length != 0 {
            let signature = header.signature.get(..header.signature_length.get() as usize);
            let signer = signature.and_then(|it| PublicKey::signer_of(it, CONTEXT, &bundle.pin));
            bundle.signer = Some(signer.ok_or_else(|| bundle.damaged("its signature is wrong"))?);
        }
        bundle.stats(&top)?;
        Ok(bundle)
    }

    pub fn stats(&self, tree: &Entry) -> Result<TreeStats> {
        let mut stats = TreeStats::default();
        self.walk(tree, 0, &mut stats, &|_| Ok(())).map(|()| stats)
    }

    /// Checks every file against its hash. A run does that only for what it reads.
    pub fn verify(&self) -> Result<()> {
        if self.size > MAX_SUMMED {
            self.check_sum()?;
        }
        self.walk(&self.top, 0, &mut TreeStats::default(), &|file| self.read(file, |_| {}))
    }

    pub(crate) fn listing(&self, directory: &Entry) -> Result<Listing> {
        let stored = Stored(&self.file);
        if directory.kind() != FileKind::Directory {
            return Err(self.damaged("it has a file where a directory must be"));
        }
        directory.listing(&stored).map_err(|_| match directory.text(&stored) {
            Ok(_) => self.damaged("a name in it is malformed, or leads outside it"),
            Err(_) => self.damaged("a directory does not match its hash"),
        })
    }

    pub(crate) fn link_target(&self, link: &Entry) -> Result<Vec<u8>> {
        link.text(&Stored(&self.file)).map_err(|_| self.damaged("a link does not match its hash"))
    }

    /// All of a file that is at most `limit` bytes long.
    pub(crate) fn contents(&self, file: &Entry, limit: u64) -> Result<Vec<u8>> {
        if file.kind() != FileKind::Regular || file.size() > limit {
            return Err(self.damaged("one of its metadata records is malformed"));
        }
        let mut contents = Vec::new();
        self.read(file, |chunk| contents.extend_from_slice(chunk)).map(|()| contents)
    }

    pub(crate) fn damaged(&self, how: &str) -> Error {
        Error::new(format!("bundle {:?} is damaged: {how}", self.name))
    }

    fn check_sum(&self) -> Result<()> {
        match checksum(&self.file, self.size) {
            Ok(sum) if sum == self.checksum => Ok(()),
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => {
                Err(unreadable(&self.name, &error))
            }
            _ => Err(self.damaged("its checksum is wrong").help("copy it again")),
        }
    }

    fn read(&self, file: &Entry, mut take: impl FnMut(&[u8])) -> Result<()> {
        let (stored, mut verifier) = (Stored(&self.file), Verifier::new(file));
        for offset in (0..file.size()).step_by(CHUNK) {
            let mut chunk = vec![0; (file.size() - offset).min(CHUNK as u64) as usize];
            start_of(file)
                .and_then(|start| stored.read_exact_at(&mut chunk, start + offset))
                .and_then(|()| verifier.check(&stored, offset, &chunk))
                .map_err(|_| self.damaged("a file does not match its hash"))?;
            take(&chunk);
        }
        Ok(())
    }

    /// No two entries may share bytes. But a file with holes has any size for nothing, so the work
    /// has limits of its own.
    fn walk(
        &self,
        entry: &Entry,
        depth: usize,
        stats: &mut TreeStats,
        visit: &dyn Fn(&Entry) -> Result<()>,
    ) -> Result<()> {
        stats.stored = stats.stored.saturating_add(entry.size());
        if stats.stored > self.size || entry.offset() > self.size {
            return Err(self.damaged("an entry lies outside it"));
        }
        if stats.entries > MAX_ENTRIES || depth > MAX_DEPTH {
            return Err(self.damaged("it has too many files, or they are nested too deep"));
        }
        if entry.kind() != FileKind::Regular {
            stats.index += entry.size();
        }
        if stats.index > MAX_INDEX {
            return Err(
                self.damaged(&format!("its listings and links are over {}", Size(MAX_INDEX)))
            );
        }
        let is_aligned = |start: u64| start.is_multiple_of(BLOCK_SIZE as u64);
        match entry.kind() {
            FileKind::Regular if start_of(entry).is_ok_and(is_aligned) => {
                (stats.files, stats.bytes) = (stats.files + 1, stats.bytes + entry.size());
                visit(entry)
            }
            FileKind::Symlink if entry.size() < PATH_MAX as u64 => {
                self.link_target(entry).map(drop)
            }
            FileKind::Directory if entry.size() <= MAX_LISTING => {
                let mut children = self.listing(entry)?.into_values();
                stats.entries += children.len() as u64;
                children.try_for_each(|child| self.walk(&child.entry, depth + 1, stats, visit))
            }
            _ => Err(self.damaged("an entry is malformed")),
        }
    }
}

fn unreadable(name: &Path, error: &io::Error) -> Error {
    Error::new(format!("bundle {name:?} cannot be read: {}", reason(error)))
}

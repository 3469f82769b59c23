//! A wasm file from a sandbox, which may change while it is being read.

use std::fs::{File, Metadata};
use std::io::{self, Seek, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, SystemTime};

use libos_base::engine::Launch;
use rustix::fs::{
    MemfdFlags, OFlags, SealFlags, fcntl_add_seals, fcntl_getfl, fstatfs, memfd_create,
};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

/// The coarsest timestamps that a file system keeps.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// A SHA-256.
pub type Hash = [u8; 32];

pub struct Module {
    file: File,
    metadata: Metadata,
}

/// A copy of a module that cannot change, so that what is compiled is what was hashed.
pub struct Snapshot {
    pub file: File,
    pub hash: Hash,
    /// Whether any later change to the module is sure to change its [version](Module::version).
    pub settled: bool,
}

impl Module {
    pub fn new(file: File) -> io::Result<Self> {
        // Code is given only to one who could read its source.
        if fcntl_getfl(&file)?.intersects(OFlags::PATH | OFlags::WRONLY) {
            return Err(Errno::BADF.into());
        }
        let metadata = file.metadata()?;
        // A file with no name is in the sandbox's own memory, and must leave no trace on disk.
        if !metadata.is_file() || metadata.nlink() == 0 {
            return Err(Errno::NOTSUP.into());
        }
        if metadata.len() > Launch::MAX_FILE_SIZE {
            return Err(Errno::FBIG.into());
        }
        Ok(Self { file, metadata })
    }

    pub fn version(&self) -> String {
        version(&self.metadata)
    }

    pub fn snapshot(&self) -> io::Result<Snapshot> {
        let at_rest = self.is_at_rest();
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut copy = File::from(memfd_create(c"module", flags)?);
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 256 << 10];
        for offset in (0..self.metadata.len()).step_by(buffer.len()) {
            let length = buffer.len().min((self.metadata.len() - offset) as usize);
            let chunk = &mut buffer[..length];
            self.file.read_exact_at(chunk, offset)?;
            hasher.update(&chunk);
            copy.write_all(chunk)?;
        }
        fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
        copy.rewind()?;
        let settled = at_rest && version(&self.file.metadata()?) == self.version();
        Ok(Snapshot { file: copy, hash: hasher.finalize().into(), settled })
    }

    /// A write shows in the ctime only if the clock has ticked since the last one. A store through
    /// a mapping shows only if its page was clean, and on tmpfs no page ever is.
    fn is_at_rest(&self) -> bool {
        let changed =
            Duration::new(self.metadata.ctime() as u64, self.metadata.ctime_nsec() as u32);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.saturating_sub(changed) > CLOCK_TICK
            && fstatfs(&self.file).is_ok_and(|status| status.f_type != libc::TMPFS_MAGIC)
            && matches!(rustix::fs::fdatasync(&self.file), Ok(()) | Err(Errno::INVAL | Errno::ROFS))
    }
}

/// Tells one state of one file from all others. No user can set a ctime.
pub fn version(file: &Metadata) -> String {
    let (device, inode, size) = (file.dev(), file.ino(), file.len());
    format!("{device:x}-{inode:x}-{size:x}-{:x}-{:x}", file.ctime(), file.ctime_nsec())
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_snapshot_holds_what_was_hashed_whatever_becomes_of_the_module() {
        let original = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&original, "before").unwrap();
        let module = Module::new(File::open(&original).unwrap()).unwrap();
        std::fs::write(&original, "during").unwrap();
        let mut snapshot = module.snapshot().unwrap();
        std::fs::write(&original, "after").unwrap();

        let mut contents = Vec::new();
        snapshot.file.read_to_end(&mut contents).unwrap();
        assert_eq!(contents, b"during");
        assert_eq!(snapshot.hash[..], Sha256::digest(contents)[..]);
        assert!(!snapshot.settled && snapshot.file.write_at(b"x", 0).is_err());
    }
}

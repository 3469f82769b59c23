//! A directory of files that no sandbox can forge or alter, even one whose view includes it.
//!
//! An entry is *sealed*: it is read-only, and an extended attribute holds its name. A sandbox has
//! no capability that overrides a mode, and the monitor refuses it that attribute, and any change
//! to the mode or the attributes of a sealed file. An entry has no name until it is complete and
//! sealed. So the worst that a sandbox can do is to remove one. On a file system without
//! `O_TMPFILE` and user attributes, nothing is stored.
//!
//! So that such a sandbox cannot read an entry either, the store is kept empty while it runs.

use std::fs::{self, File, FileTimes};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use host_os::metadata::proc_path;
use host_os::xattr::SEAL;
use rustix::fs::{
    AtFlags, CWD, FlockOperation, Mode, OFlags, XattrFlags, fchmod, fgetxattr, flock, fsetxattr,
    linkat, open,
};
use rustix::io::Errno;

/// What an entry is taken to cost at least, which bounds their number.
const SMALLEST_ENTRY: u64 = 64 << 10;

pub struct Store {
    pub directory: PathBuf,
    /// In bytes. Beyond it, the entries that were used longest ago are removed.
    pub capacity: u64,
}

/// A lock on a store's directory.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough: a sandbox that is being launched may have a copy of the
        // descriptor.
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

impl Store {
    /// Opens an entry for reading.
    pub fn get(&self, name: &str) -> Option<File> {
        let entry = open_sealed(&self.directory.join(name), name)?;
        // On a read-only file system the entry is as good, and nothing is removed.
        let _ = entry.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Some(entry)
    }

    /// Removes every entry. No monitor adds one for as long as the lock lasts.
    pub fn keep_empty(&self) -> io::Result<Lock> {
        let lock = self.lock(FlockOperation::LockShared)?;
        self.shrink_to(0).map(|()| lock)
    }

    /// Fails while the store is [kept empty](Self::keep_empty), and delays that while the lock
    /// lasts.
    pub fn lock_for_adding(&self) -> io::Result<Lock> {
        self.lock(FlockOperation::NonBlockingLockExclusive)
    }

    fn lock(&self, operation: FlockOperation) -> io::Result<Lock> {
        let directory = File::open(&self.directory)?;
        flock(&directory, operation)?;
        Ok(Lock(directory))
    }

    /// Makes an entry from what `fill` writes.
    pub fn put(&self, name: &str, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let entry = File::from(open(&self.directory, flags, Mode::RUSR | Mode::WUSR)?);
        fsetxattr(&entry, SEAL, name.as_bytes(), XattrFlags::CREATE)?;
        fchmod(&entry, Mode::RUSR)?;
        fill(&entry)?;
        entry.sync_data()?;
        let room = self.capacity.checked_sub(cost(&entry.metadata()?)).ok_or(Errno::FBIG)?;
        self.shrink_to(room)?;

        let _adding = self.lock_for_adding()?;
        let path = self.directory.join(name);
        if open_sealed(&path, name).is_none() {
            // Usually there is nothing here. If something stays, the entry cannot be found.
            let _ = fs::remove_file(&path);
        }
        match linkat(CWD, proc_path(&entry), CWD, &path, AtFlags::SYMLINK_FOLLOW) {
            // Another monitor was quicker.
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    fn shrink_to(&self, size: u64) -> io::Result<()> {
        let mut entries: Vec<_> = fs::read_dir(&self.directory)?
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok()?, entry)))
            .collect();
        let mut total =
            entries.iter().map(|(metadata, _)| cost(metadata)).fold(0, u64::saturating_add);
        entries.sort_by_key(|(metadata, _)| (metadata.atime(), metadata.atime_nsec()));
        for (metadata, entry) in entries {
            if total <= size {
                break;
            }
            // A sandbox may have swapped the directory for a link to one that is not ours.
            if open_sealed(&entry.path(), &entry.file_name().to_string_lossy()).is_some() {
                // Another monitor may be removing it too.
                let _ = fs::remove_file(entry.path());
            }
            total = total.saturating_sub(cost(&metadata));
        }
        Ok(())
    }
}

fn open_sealed(path: &Path, name: &str) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let entry = open(path, flags, Mode::empty()).ok()?;
    let mut seal = [0; 256];
    let length = fgetxattr(&entry, SEAL, &mut seal[..]).ok()?;
    (&seal[..length] == name.as_bytes()).then(|| entry.into())
}

fn cost(entry: &fs::Metadata) -> u64 {
    entry.len().max(SMALLEST_ENTRY)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn put(store: &Store, name: &str) {
        store.put(name, |mut file| file.write_all(name.as_bytes())).unwrap();
    }

    #[test]
    fn the_entry_used_longest_ago_makes_room() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store { directory: directory.path().into(), capacity: 2 * SMALLEST_ENTRY };
        put(&store, "first");
        put(&store, "second");
        store.get("first").unwrap();
        put(&store, "third");
        let kept = ["first", "second", "third"].map(|name| store.get(name).is_some());
        assert_eq!(kept, [true, false, true]);
    }

    #[test]
    fn a_foreign_file_is_neither_served_nor_evicted() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store { directory: directory.path().into(), capacity: SMALLEST_ENTRY };
        put(&store, "entry");
        fs::rename(directory.path().join("entry"), directory.path().join("renamed")).unwrap();
        fs::write(directory.path().join("planted"), "").unwrap();
        put(&store, "another");

        assert!(store.get("renamed").is_none() && store.get("planted").is_none());
        assert!(directory.path().join("planted").exists());
    }
}

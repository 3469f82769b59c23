//! A directory of files that no sandbox can forge or alter, even one whose view includes it.
//!
//! An entry is *sealed*: it is read-only and sticky, and an extended attribute holds its name. The
//! monitor refuses a sandbox that attribute, and any change to the mode or the attributes of a file
//! that has it. A sandbox's own `chmod` cannot set the sticky bit, so to make an entry writable
//! breaks the seal for good. A sandbox that is using that entry already holds a lease, by which the
//! host kills it before anyone can write. An entry has no name until it is complete and sealed. On
//! a file system without `O_TMPFILE`, user attributes and leases, nothing is served.
//!
//! So that such a sandbox cannot read an entry either, the store is kept empty while it runs.

use std::fs::{self, File, FileTimes};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use host_os::checked;
use host_os::metadata::proc_path;
use host_os::xattr::SEAL;
use rustix::fs::{
    AtFlags, CWD, FlockOperation, Mode, OFlags, XattrFlags, fchmod, fgetxattr, flock, fsetxattr,
    linkat, open,
};
use rustix::io::Errno;
use rustix::process::Pid;

/// What an entry is taken to cost at least, which bounds their number.
const SMALLEST_ENTRY: u64 = 64 << 10;

const SEALED_MODE: Mode = Mode::RUSR.union(Mode::SVTX);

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
    /// Opens an entry for reading. If anyone opens it for writing while it is open or mapped, the
    /// host kills the process group `user`, but for a PID 1, which runs no guest.
    pub fn get(&self, name: &str, user: Pid) -> Option<File> {
        let entry = open_marked(&self.directory.join(name), name).filter(has_sealed_mode)?;
        if take_lease(&entry, user).is_err() || !has_sealed_mode(&entry) {
            return None;
        }
        // On a read-only file system the entry is as good, and nothing is removed.
        let _ = entry.set_times(FileTimes::new().set_accessed(SystemTime::now()));
        Some(entry)
    }

    pub fn has(&self, name: &str) -> bool {
        open_marked(&self.directory.join(name), name).is_some_and(|it| has_sealed_mode(&it))
    }

    /// Tells other monitors that this one is making an entry, for as long as the result lives. If
    /// one of them is making it already, this first waits for that, but no longer than `timeout`.
    pub fn claim(&self, name: &str, timeout: Duration) -> io::Result<File> {
        // A directory cannot be locked for writing, so a claim is a read lock on one byte of it.
        let (directory, start) = (File::open(&self.directory)?, Instant::now());
        let byte = BuildHasherDefault::<DefaultHasher>::new().hash_one(name) >> 2;
        let control = |command, kind: i32| {
            let (l_type, l_start) = (kind as i16, byte as i64);
            let mut lock = libc::flock { l_type, l_whence: 0, l_start, l_len: 1, l_pid: 0 };
            // SAFETY: both commands take a `struct flock`.
            checked(unsafe { libc::fcntl(directory.as_raw_fd(), command, &mut lock) })
                .map(|()| i32::from(lock.l_type))
        };
        while control(libc::F_OFD_GETLK, libc::F_WRLCK)? != libc::F_UNLCK
            && start.elapsed() < timeout
        {
            thread::sleep(Duration::from_millis(20));
        }
        control(libc::F_OFD_SETLK, libc::F_RDLCK)?;
        Ok(directory)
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
        fchmod(&entry, SEALED_MODE)?;
        fill(&entry)?;
        entry.sync_data()?;
        let room = self.capacity.checked_sub(cost(&entry.metadata()?)).ok_or(Errno::FBIG)?;
        self.shrink_to(room)?;

        let _adding = self.lock_for_adding()?;
        let path = self.directory.join(name);
        if open_marked(&path, name).filter(has_sealed_mode).is_none() {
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
            if open_marked(&entry.path(), &entry.file_name().to_string_lossy()).is_some() {
                // Another monitor may be removing it too.
                let _ = fs::remove_file(entry.path());
            }
            total = total.saturating_sub(cost(&metadata));
        }
        Ok(())
    }
}

fn open_marked(path: &Path, name: &str) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let entry = open(path, flags, Mode::empty()).ok()?;
    let mut seal = [0; 256];
    let length = fgetxattr(&entry, SEAL, &mut seal[..]).ok()?;
    (&seal[..length] == name.as_bytes()).then(|| entry.into())
}

fn has_sealed_mode(entry: &File) -> bool {
    entry.metadata().is_ok_and(|it| Mode::from_raw_mode(it.mode()) == SEALED_MODE)
}

fn take_lease(entry: &File, user: Pid) -> rustix::io::Result<()> {
    const F_SETSIG: i32 = 10;
    // SAFETY: none of the commands takes a pointer.
    let set =
        |command, value: i32| checked(unsafe { libc::fcntl(entry.as_raw_fd(), command, value) });
    set(libc::F_SETOWN, -user.as_raw_pid())?;
    set(F_SETSIG, libc::SIGKILL)?;
    // Whoever has made the entry may be about to close it, or may be starting a process.
    for _ in 0..100 {
        match set(libc::F_SETLEASE, libc::F_RDLCK) {
            Err(Errno::AGAIN) => thread::sleep(Duration::from_millis(2)),
            outcome => return outcome,
        }
    }
    Err(Errno::AGAIN)
}

fn cost(entry: &fs::Metadata) -> u64 {
    entry.len().max(SMALLEST_ENTRY)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    fn get(store: &Store, name: &str) -> Option<File> {
        let mut user = Command::new("true").process_group(0).spawn().unwrap();
        let entry = store.get(name, Pid::from_child(&user));
        user.wait().unwrap();
        entry
    }

    fn put(store: &Store, name: &str) {
        store.put(name, |mut file| file.write_all(name.as_bytes())).unwrap();
    }

    #[test]
    fn the_entry_used_longest_ago_makes_room() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store { directory: directory.path().into(), capacity: 2 * SMALLEST_ENTRY };
        put(&store, "first");
        put(&store, "second");
        get(&store, "first").unwrap();
        put(&store, "third");
        let kept = ["first", "second", "third"].map(|name| get(&store, name).is_some());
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

        assert!(get(&store, "renamed").is_none() && get(&store, "planted").is_none());
        assert!(directory.path().join("planted").exists());
    }
}

//! A store's host file, outside any sandbox.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use clathra_manifest::vault::key;
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::protected::ReadAt;
use libos_base::protected::vault::{Host, LOCK_TIMEOUT};
use rustix::fs::{FallocateFlags, FlockOperation, OFlags, fallocate, fcntl_lock};

const PAUSE: Duration = Duration::from_millis(10);

pub struct StoreFile(File);

impl StoreFile {
    /// Opens the file, and locks it as a sandbox does.
    pub fn claim(path: &Path, write: bool) -> Result<Box<Self>> {
        let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
        let file = File::options().read(true).write(write).custom_flags(flags).open(path);
        let file = file.map_err(errno)?;
        let lock = match write {
            true => FlockOperation::NonBlockingLockExclusive,
            false => FlockOperation::NonBlockingLockShared,
        };
        let start = Instant::now();
        loop {
            match fcntl_lock(&file, lock).map_err(errno) {
                Err(Errno::AGAIN) if start.elapsed() < LOCK_TIMEOUT => thread::sleep(PAUSE),
                Err(Errno::AGAIN) => return Err(Errno::BUSY),
                outcome => return outcome.map(|()| Box::new(Self(file))),
            }
        }
    }

    fn allocate(&self, flags: FallocateFlags, range: Range<u64>) -> Result {
        fallocate(&self.0, flags, range.start, range.end - range.start).map_err(errno)
    }
}

pub fn io_error(error: Errno) -> io::Error {
    io::Error::from_raw_os_error(error.raw().into())
}

fn errno(error: impl Into<io::Error>) -> Errno {
    error.into().raw_os_error().map_or(Errno::IO, |number| Errno::from_raw(number as u16))
}

impl ReadAt for StoreFile {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        self.0.read_exact_at(into, offset).map_err(|_| Errno::IO)
    }
}

impl Host for StoreFile {
    fn length(&self) -> Result<u64> {
        Ok(self.0.metadata().map_err(errno)?.len())
    }

    fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> Result {
        self.0.write_all_at(bytes, offset).map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => {
                Errno::NOSPC
            }
            _ => Errno::IO,
        })
    }

    fn sync(&mut self) -> Result {
        self.0.sync_data().map_err(errno)
    }

    fn reserve(&mut self, range: Range<u64>) -> Result {
        self.allocate(FallocateFlags::empty(), range)
    }

    fn discard(&mut self, range: Range<u64>) -> Result {
        self.allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, range)
    }

    fn shorten(&mut self, length: u64) -> Result {
        self.0.set_len(length).map_err(errno)
    }

    fn random(&mut self, into: &mut [u8]) {
        key::fill_randomly(into);
    }

    fn now(&self) -> Timespec {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().into()
    }
}

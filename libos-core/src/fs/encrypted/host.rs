//! A store's host file, through the PAL.

use alloc::sync::Arc;
use core::ops::Range;
use core::time::Duration;

use linux_raw_sys::general::{FALLOC_FL_KEEP_SIZE, FALLOC_FL_PUNCH_HOLE};

use crate::abi::fs::OpenFlags;
use crate::abi::lock::{Extent, LockMode, LockRecord};
use crate::abi::time::Timespec;
use crate::abi::{Errno, Result};
use crate::pal::{Handle, HostRoot, Locking, host_io, machine};
use crate::process::Task;
use crate::protected::ReadAt;
use crate::protected::vault::{Host, LOCK_TIMEOUT};
use crate::time::{Instant, timestamp};

const PAUSE: Duration = Duration::from_millis(10);

/// Opens the store, and keeps every other user out until the sandbox's last process is gone.
pub fn claim(task: &Task, store: &HostRoot) -> Result<Arc<Handle>> {
    let handle = store.open_file(OpenFlags::RDWR)?;
    let lock = LockRecord::new(Some(LockMode::Exclusive), Extent::WHOLE, 0);
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        match host_io().lock(&handle, Locking::Set(&lock)) {
            Err(Errno::AGAIN) if Instant::now() < deadline => {
                task.thread.host.park(&mut [], Some(PAUSE));
            }
            Err(Errno::AGAIN) => return Err(Errno::BUSY),
            outcome => return outcome.map(|()| Arc::new(handle)),
        }
    }
}

pub struct StoreFile(pub Arc<Handle>);

impl ReadAt for StoreFile {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        self.0.read_exact_at(into, offset)
    }
}

impl Host for StoreFile {
    fn length(&self) -> Result<u64> {
        Ok(host_io().metadata(&self.0, b"")?.size)
    }

    fn write_all_at(&mut self, bytes: &[u8], offset: u64) -> Result {
        self.0.write_all_at(bytes, offset)
    }

    fn sync(&mut self) -> Result {
        host_io().sync(&self.0, true).map_err(|_| Errno::IO)
    }

    fn reserve(&mut self, range: Range<u64>) -> Result {
        host_io().allocate(&self.0, 0, range.start, range.end - range.start)
    }

    fn discard(&mut self, range: Range<u64>) -> Result {
        let mode = FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE;
        host_io().allocate(&self.0, mode, range.start, range.end - range.start)
    }

    fn shorten(&mut self, length: u64) -> Result {
        host_io().set_length(&self.0, length)
    }

    fn random(&mut self, into: &mut [u8]) {
        machine().random(into);
    }

    fn now(&self) -> Timespec {
        timestamp()
    }
}

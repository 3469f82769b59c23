//! Writeback and invalidation, which keep a file's large shared mappings coherent with `read` and
//! `write`.

use alloc::boxed::Box;
use core::ops::Range;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::time::Duration;

use libos_base::abi::Result;

use super::map::Merge;
use super::rmap::{self, WHOLE};
use super::turns::{Turn, wait_for};
use crate::sgx::fiber::Fiber;
use crate::sgx::handles::{Kind, Object};
use crate::sgx::{clock, ocall};

/// Stores reach a host file after this long at most, unless that takes over a tenth of the time.
const WRITEBACK_INTERVAL: Duration = Duration::from_millis(250);

/// How many calls are changing mapped files. Each is counted under its file's `Inode::merging`.
pub static WRITERS: AtomicUsize = AtomicUsize::new(0);

/// Comes before `offsets` of a file are read, or synced. Returns whether it is mapped.
pub fn before_read(file: &Object, offsets: Range<u64>) -> bool {
    rmap::inode_if_mapped(file).inspect(|inode| rmap::write_back(inode, &offsets)).is_some()
}

/// Lets `change` alter a file at the offsets that `extent` makes of its size.
pub fn change_file<T>(
    file: &Object,
    extent: impl FnOnce(u64) -> Range<u64>,
    change: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let Some(inode) = rmap::inode_if_mapped(file) else {
        let outcome = change();
        // It may have been mapped meanwhile.
        rmap::inode_if_mapped(file).inspect(|inode| rmap::invalidate(inode, WHOLE, None));
        return outcome;
    };
    let offsets = extent(match &file.kind {
        Kind::Host(name) => ocall::metadata(*name, b"")?.size,
        Kind::Memory(memory) => memory.metadata().size,
    });
    rmap::write_back(&inode, &offsets);
    let merging = inode.merging.lock();
    WRITERS.fetch_add(1, SeqCst);
    drop(merging);
    let outcome = change();
    WRITERS.fetch_sub(1, SeqCst);
    rmap::invalidate(&inode, offsets, None);
    outcome
}

/// Comes before the sandbox ends.
pub fn write_back_all() {
    rmap::dirty_host_files().iter().for_each(|entry| entry.write_back(&WHOLE));
}

/// Starts the fiber that carries stores to the host's files, so that they outlast a sandbox that is
/// killed, and other programs see them.
pub fn start_writeback() -> Result {
    static IS_STARTED: AtomicBool = AtomicBool::new(false);
    if IS_STARTED.swap(true, SeqCst) {
        return Ok(());
    }
    let body = || {
        let mut cost = Duration::ZERO;
        loop {
            wait_for(WRITEBACK_INTERVAL.max(10 * cost), || false);
            let turn = (!rmap::dirty_host_files().is_empty()).then(|| Turn::take(&IS_STARTED));
            let start = clock::after(Duration::ZERO);
            for entry in turn.iter().flat_map(|_| rmap::dirty_host_files()) {
                entry.clean();
                // The file's time no longer tells whether a program outside has written to it too.
                if let Some(map) = entry.map.upgrade() {
                    let mut map = map.lock();
                    map.revalidate();
                    let _ = map.merge(entry.window.pages, Merge::Refresh);
                }
            }
            cost = Duration::from_nanos(clock::after(Duration::ZERO) - start);
        }
    };
    Fiber::new(Box::new(body)).map(Fiber::launch).inspect_err(|_| IS_STARTED.store(false, SeqCst))
}

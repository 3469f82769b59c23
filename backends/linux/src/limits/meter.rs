//! The memory that a sandbox has in use, as the host's `/proc` tells it.
//!
//! That is its private pages, its page tables, and its memory objects: the kernel's heap, large
//! tmpfs files and shared memory. Those are all in its one descriptor table, so their pages count
//! even while no picoprocess maps them. The host's page cache does not count.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{fs, io};

use rustix::process::{Pid, getpid};

use super::procfs::{bytes, entries, living_thread, number, picoprocesses};

pub struct Meter {
    /// The leader of the sandbox's process group.
    sandbox: Pid,
    limit: u64,
    /// The part of the limit that has gone to sandboxes which have split from it.
    lent: Arc<AtomicU64>,
}

/// A file that describes an address space, and the lines in it that count.
struct Account {
    file: &'static str,
    private: &'static [&'static str],
    shared: &'static [&'static str],
}

/// Quick to read, but a page counts once for each picoprocess that maps it.
const RESIDENT: Account =
    Account { file: "status", private: &["RssAnon", "VmSwap"], shared: &["RssShmem"] };

/// Each page counts once, but the host must walk the page tables.
const PROPORTIONAL: Account =
    Account { file: "smaps_rollup", private: &["Pss_Anon", "SwapPss"], shared: &["Pss_Shmem"] };

impl Meter {
    pub fn new(sandbox: Pid, limit: u64, lent: Arc<AtomicU64>) -> io::Result<Self> {
        if number(&fs::read_link("/proc/self")?) != Some(getpid()) {
            return Err(io::Error::other("/proc belongs to another PID namespace"));
        }
        Ok(Self { sandbox, limit, lent })
    }

    /// How many more bytes the sandbox can surely use. `None` if it is past its limit.
    pub fn room(&self) -> Option<u64> {
        // While a fork or an exit is under way, the shares of a page need not add up to one.
        let room = |account| self.limit.checked_sub(self.used(account) + self.lent.load(SeqCst));
        room(&RESIDENT).or_else(|| room(&PROPORTIONAL)).or_else(|| room(&PROPORTIONAL))
    }

    fn used(&self, account: &Account) -> u64 {
        let (mut private, mut shared) = (0, 0);
        for (thread, status) in
            picoprocesses(self.sandbox).filter_map(|process| living_thread(&process))
        {
            private += bytes(&status, &["VmPTE"]);
            let text = match account.file {
                "status" => status,
                file => fs::read_to_string(thread.join(file)).unwrap_or_default(),
            };
            private += bytes(&text, account.private);
            shared += bytes(&text, account.shared);
        }
        // What is mapped exceeds the objects only if some shared memory has no descriptor.
        private + shared.max(self.memory_objects())
    }

    fn memory_objects(&self) -> u64 {
        let is_object = |link: &PathBuf| {
            fs::read_link(link).is_ok_and(|it| it.as_os_str().as_bytes().starts_with(b"/memfd:"))
        };
        let blocks_by_inode: HashMap<_, _> = entries(format!("/proc/{}/fd", self.sandbox))
            .filter(is_object)
            .filter_map(|link| fs::metadata(link).ok())
            .map(|object| (object.ino(), object.blocks()))
            .collect();
        blocks_by_inode.values().sum::<u64>() * 512
    }
}

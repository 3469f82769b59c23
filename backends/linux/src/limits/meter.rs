//! The memory that a sandbox has in use, as the host's `/proc` tells it.
//!
//! That is its private pages, its page tables, and its memory objects: the kernel's heap, large
//! tmpfs files and shared memory. Those are all in its one descriptor table, so their pages count
//! even while no picoprocess maps them. The host's page cache does not count.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::process::{Pid, getpgid, getpid};

pub struct Meter {
    /// The leader of the sandbox's process group.
    sandbox: Pid,
    limit: u64,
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
    pub fn new(sandbox: Pid, limit: u64) -> io::Result<Self> {
        if number(&fs::read_link("/proc/self")?) != Some(getpid()) {
            return Err(io::Error::other("/proc belongs to another PID namespace"));
        }
        Ok(Self { sandbox, limit })
    }

    /// How many more bytes the sandbox can surely use. `None` if it is past its limit.
    pub fn room(&self) -> Option<u64> {
        // While a fork or an exit is under way, the shares of a page need not add up to one.
        let room = |account| self.limit.checked_sub(self.used(account));
        room(&RESIDENT).or_else(|| room(&PROPORTIONAL)).or_else(|| room(&PROPORTIONAL))
    }

    fn used(&self, account: &Account) -> u64 {
        let (mut private, mut shared) = (0, 0);
        for (thread, status) in self.picoprocesses().filter_map(|process| living_thread(&process)) {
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

    fn picoprocesses(&self) -> impl Iterator<Item = PathBuf> {
        let is_member = |pid| getpgid(Some(pid)) == Ok(self.sandbox);
        entries("/proc").filter(move |path| number(path).is_some_and(is_member))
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

/// The directory and `status` of a thread of `process`. One that has ended shows no memory, even if
/// it is the first.
fn living_thread(process: &Path) -> Option<(PathBuf, String)> {
    let look = |thread: PathBuf| {
        let status = fs::read_to_string(thread.join("status")).ok()?;
        status.contains("\nRssAnon:").then_some((thread, status))
    };
    look(process.into()).or_else(|| entries(process.join("task")).find_map(look))
}

/// What cannot be listed has just gone.
fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path())
}

fn number(process: &Path) -> Option<Pid> {
    Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)
}

/// The sum of the lines like `RssAnon: 12 kB` that have one of these `names`.
fn bytes(text: &str, names: &[&str]) -> u64 {
    let amount = |line: &str| {
        let (_, amount) = line.split_once(':').filter(|(name, _)| names.contains(name))?;
        amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    text.lines().filter_map(amount).sum::<u64>() << 10
}

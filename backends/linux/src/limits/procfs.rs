//! A sandbox's picoprocesses in the host's `/proc`, and their PIDs in its own namespace.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::process_group::is_in_group;

/// Finds picoprocesses by the numbers that they have in their own PID namespace.
pub struct PidMap {
    /// The leader of the sandbox's process group.
    sandbox: Pid,
    /// By the directory in `/proc`.
    inner_pids: HashMap<PathBuf, Option<i32>>,
}

impl PidMap {
    pub fn new(sandbox: Pid) -> Self {
        Self { sandbox, inner_pids: HashMap::new() }
    }

    /// How many bytes a picoprocess has in memory.
    pub fn resident(&mut self, inner_pid: i32) -> Option<u64> {
        let status = self.status(inner_pid).or_else(|| {
            self.rescan();
            self.status(inner_pid)
        })?;
        Some(bytes(&status, &["VmRSS"]))
    }

    fn status(&self, inner_pid: i32) -> Option<String> {
        let mut known = self.inner_pids.iter().filter(|it| *it.1 == Some(inner_pid));
        let member = known.find(|(process, _)| is_member(process, self.sandbox))?;
        Some(living_thread(member.0)?.1)
    }

    fn rescan(&mut self) {
        let inner_pid = |process: &Path| {
            let status = fs::read_to_string(process.join("status")).ok()?;
            let numbers = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
            numbers.split_whitespace().next_back()?.parse().ok()
        };
        let mut known = std::mem::take(&mut self.inner_pids);
        for process in picoprocesses(self.sandbox) {
            let number = known.remove(&process).unwrap_or_else(|| inner_pid(&process));
            self.inner_pids.insert(process, number);
        }
    }
}

pub(super) fn picoprocesses(sandbox: Pid) -> impl Iterator<Item = PathBuf> {
    entries("/proc").filter(move |process| is_member(process, sandbox))
}

fn is_member(process: &Path, sandbox: Pid) -> bool {
    number(process).is_some_and(|pid| is_in_group(pid, sandbox))
}

/// The directory and `status` of a thread of `process`. One that has ended shows no memory, even if
/// it is the first.
pub(super) fn living_thread(process: &Path) -> Option<(PathBuf, String)> {
    let look = |thread: PathBuf| {
        let status = fs::read_to_string(thread.join("status")).ok()?;
        status.contains("\nRssAnon:").then_some((thread, status))
    };
    look(process.into()).or_else(|| entries(process.join("task")).find_map(look))
}

/// What cannot be listed has just gone.
pub(super) fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().map_while(Result::ok).map(|entry| entry.path())
}

pub(super) fn number(process: &Path) -> Option<Pid> {
    Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?)
}

/// The sum of the lines like `RssAnon: 12 kB` that have one of these `names`.
pub(super) fn bytes(text: &str, names: &[&str]) -> u64 {
    let amount = |line: &str| {
        let (_, amount) = line.split_once(':').filter(|(name, _)| names.contains(name))?;
        amount.trim().strip_suffix(" kB")?.parse::<u64>().ok()
    };
    text.lines().filter_map(amount).sum::<u64>() << 10
}

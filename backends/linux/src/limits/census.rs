//! A sandbox's picoprocesses in the host's `/proc`, and the numbers by which they know each other.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

use crate::launch::is_in_group;

/// Finds picoprocesses by the numbers that they have in their own PID namespace.
pub struct Census {
    /// The leader of the sandbox's process group.
    sandbox: Pid,
    /// By the directory in `/proc`.
    inner_numbers: HashMap<PathBuf, Option<i32>>,
}

impl Census {
    pub fn new(sandbox: Pid) -> Self {
        Self { sandbox, inner_numbers: HashMap::new() }
    }

    /// How many bytes a picoprocess has in memory.
    pub fn resident(&mut self, inner_number: i32) -> Option<u64> {
        let status = self.status(inner_number).or_else(|| {
            self.retake();
            self.status(inner_number)
        })?;
        Some(bytes(&status, &["VmRSS"]))
    }

    fn status(&self, inner_number: i32) -> Option<String> {
        let mut known = self.inner_numbers.iter().filter(|it| *it.1 == Some(inner_number));
        let member = known.find(|(process, _)| is_member(process, self.sandbox))?;
        Some(living_thread(member.0)?.1)
    }

    fn retake(&mut self) {
        let inner_number = |process: &Path| {
            let status = fs::read_to_string(process.join("status")).ok()?;
            let numbers = status.lines().find_map(|line| line.strip_prefix("NStgid:"))?;
            numbers.split_whitespace().next_back()?.parse().ok()
        };
        let mut known = std::mem::take(&mut self.inner_numbers);
        for process in picoprocesses(self.sandbox) {
            let number = known.remove(&process).unwrap_or_else(|| inner_number(&process));
            self.inner_numbers.insert(process, number);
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

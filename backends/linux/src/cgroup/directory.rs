//! One cgroup in one hierarchy: a directory of cgroupfs, and the files in it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::hierarchy::Hierarchy;

/// The names of its fields are part of a container's stored state.
#[derive(Clone, Serialize, Deserialize)]
pub struct CgroupDirectory {
    pub directory: PathBuf,
    pub controllers: Vec<String>,
    pub is_unified: bool,
    /// Whether it was made for this sandbox.
    is_own: bool,
}

impl CgroupDirectory {
    /// One of version 2 that exists already.
    pub fn unified(directory: PathBuf, is_own: bool) -> Self {
        Self { directory, controllers: Vec::new(), is_unified: true, is_own }
    }

    /// Makes `path` in `hierarchy`, with the directories that lead to it.
    pub fn make(hierarchy: &Hierarchy, path: &Path) -> io::Result<Self> {
        let (controllers, is_unified) = (hierarchy.controllers.clone(), hierarchy.is_unified());
        let top = Self { directory: hierarchy.top.clone(), controllers, is_unified, is_own: false };
        path.iter().try_fold(top, |parent, name| parent.child(name.as_ref()))
    }

    fn child(&self, name: &Path) -> io::Result<Self> {
        let directory = self.directory.join(name);
        let is_own = match fs::create_dir(&directory) {
            Err(_) if directory.is_dir() => false,
            made => made.map(|()| true)?,
        };
        let mut child = Self { directory, is_own, ..self.clone() };
        if self.is_unified {
            for name in self.not_enabled(&["cpu", "cpuset", "memory", "pids"]) {
                // A limit that needs a controller which the host lacks is dealt with later.
                let _ = self.write("cgroup.subtree_control", &format!("+{name}"));
            }
            child.controllers =
                child.read("cgroup.controllers").split(' ').map(Into::into).collect();
        } else if self.controllers.iter().any(|name| name == "cpuset") {
            // No process can enter while these are empty, as they are at first.
            for file in
                ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|it| child.read(it).is_empty())
            {
                child.write(file, &self.read(file))?;
            }
        }
        Ok(child)
    }

    /// Those of `controllers` that its children do not get, in version 2.
    pub fn not_enabled<'a>(&self, controllers: &[&'a str]) -> Vec<&'a str> {
        let enabled = self.read("cgroup.subtree_control");
        let is_missing = |name: &&str| !enabled.split_whitespace().any(|it| it == *name);
        controllers.iter().copied().filter(is_missing).collect()
    }

    pub fn oom_kills(&self) -> Option<OomKills> {
        let file = if self.is_unified { "memory.events" } else { "memory.oom_control" };
        File::open(self.directory.join(file)).ok().map(OomKills)
    }

    /// Empty if it cannot be read.
    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.join(file)).unwrap_or_default().trim().into()
    }

    pub fn write(&self, file: &str, text: &str) -> io::Result<()> {
        File::options().write(true).open(self.directory.join(file))?.write_all(text.as_bytes())
    }

    /// Only if it was made for this use.
    pub fn remove(&self) -> io::Result<()> {
        match self.is_own.then(|| fs::remove_dir(&self.directory)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

/// The count of the processes that the host has killed for a cgroup's use of memory.
pub struct OomKills(File);

impl OomKills {
    pub fn any(&self) -> bool {
        let mut bytes = [0; 512];
        let length = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        text.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }
}

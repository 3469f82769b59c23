//! A version 2 cgroup for one sandbox, with which the host kernel enforces its limits.
//!
//! It is made only inside a cgroup that has been delegated: any other has a manager of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, io, process};

use libos_base::policy::Limits;
use rustix::fs::{Access, access, getxattr};

use super::directory::CgroupDirectory;
use super::hierarchy::own_parent;

/// Names the directory of a delegated cgroup.
pub const CGROUP_VARIABLE: &str = "CLATHRA_CGROUP";

/// Host threads beyond two for each of the guest's: a thread that has ended may linger while its
/// successor starts, and picoprocess 0 is not the guest's at all.
const SPARE_THREADS: u64 = 16;

/// The cgroup in which sandboxes get theirs: the one that [`CGROUP_VARIABLE`] names, or else the
/// parent of this process's own, if systemd has marked that as delegated.
pub fn delegated_cgroup() -> io::Result<Option<PathBuf>> {
    match env::var_os(CGROUP_VARIABLE).filter(|name| !name.is_empty()).map(PathBuf::from) {
        Some(named) => match check(&named) {
            Ok(()) => Ok(Some(named)),
            Err(error) => Err(io::Error::other(format!("{CGROUP_VARIABLE} is {named:?}: {error}"))),
        },
        None => Ok(own_parent().filter(|parent| is_marked(parent) && check(parent).is_ok())),
    }
}

fn is_marked(cgroup: &Path) -> bool {
    let mut mark = [0];
    getxattr(cgroup, "user.delegate", &mut mark[..]).is_ok() && mark == *b"1"
}

fn check(parent: &Path) -> io::Result<()> {
    access(parent, Access::WRITE_OK)?;
    let parent = CgroupDirectory::unified(parent.into(), false);
    if parent.not_enabled(&["memory", "pids"]).is_empty() {
        return Ok(());
    }
    Err(io::Error::other("its cgroup.subtree_control must list memory and pids"))
}

/// Dropping it removes it, if it is empty by then.
pub struct SandboxCgroup(CgroupDirectory);

/// The `cgroup.procs` of a [`SandboxCgroup`], opened for the new process to move itself in.
pub struct ProcsFile(File);

impl SandboxCgroup {
    /// `None` if there is nothing for one to enforce, or nowhere to make it.
    pub fn for_sandbox(limits: Limits) -> io::Result<Option<(Self, ProcsFile)>> {
        if limits.memory.is_none() && limits.processes.is_none() {
            return Ok(None);
        }
        delegated_cgroup()?.map(|parent| Self::create(&parent, limits)).transpose()
    }

    fn create(parent: &Path, limits: Limits) -> io::Result<(Self, ProcsFile)> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let directory = loop {
            let name = format!("clathra-{}-{}", process::id(), MADE.fetch_add(1, Relaxed));
            match fs::create_dir(parent.join(&name)) {
                // A monitor that was killed has left it behind.
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => break made.map(|()| parent.join(name))?,
            }
        };
        let cgroup = Self(CgroupDirectory::unified(directory, true));
        if let Some(bytes) = limits.memory {
            cgroup.set("memory.max", bytes)?;
            cgroup.set("memory.oom.group", 1)?;
            // A host that cannot swap has no such file.
            let _ = cgroup.set("memory.swap.max", 0);
        }
        if let Some(count) = limits.processes {
            const PID_MAX_LIMIT: u64 = 1 << 22;
            cgroup.set("pids.max", (2 * u64::from(count) + SPARE_THREADS).min(PID_MAX_LIMIT))?;
        }
        let procs = ProcsFile(File::create(cgroup.0.directory.join("cgroup.procs"))?);
        Ok((cgroup, procs))
    }

    fn set(&self, file: &str, value: u64) -> io::Result<()> {
        fs::write(self.0.directory.join(file), value.to_string())
    }

    /// Whether the host has killed the sandbox for its use of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        self.0.oom_kills().is_some_and(|kills| kills.any())
    }
}

impl Drop for SandboxCgroup {
    fn drop(&mut self) {
        let _ = self.0.remove();
    }
}

impl ProcsFile {
    /// Moves the calling process. It does not allocate.
    pub fn enter(&self) -> rustix::io::Result<()> {
        rustix::io::write(&self.0, b"0").map(drop)
    }
}

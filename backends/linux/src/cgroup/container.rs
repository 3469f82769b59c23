//! A container's cgroup: a directory in each of the host's hierarchies that lets the caller make
//! one.
//!
//! It holds the monitor as well as the sandbox, since engines look it up by the monitor's number.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::directory::{CgroupDirectory, OomKills};
use super::hierarchy::Hierarchy;

/// How long processes get to freeze, or to die.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cgroup(Vec<CgroupDirectory>);

/// A value for one of a controller's files.
pub struct Setting {
    pub controller: String,
    /// The file and its contents, in version 1 and in version 2.
    pub forms: [Option<(String, String)>; 2],
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {source}")]
    Host { action: String, source: io::Error },
    #[error("the container has no cgroup")]
    NoFreezer,
}

impl Error {
    /// For `map_err`. `action` completes "cannot".
    fn host(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Host { action: action.into(), source }
    }
}

impl Cgroup {
    /// Makes the cgroup at `path`, and moves `process` there. After an error it can still be
    /// removed.
    pub fn enter(&mut self, path: &Path, process: Pid) -> Result<(), Error> {
        for hierarchy in Hierarchy::all() {
            let entered =
                CgroupDirectory::make(&hierarchy, &hierarchy.place(path)).and_then(|cgroup| {
                    let entered = cgroup.write("cgroup.procs", &process.to_string());
                    match entered {
                        Ok(()) => self.0.push(cgroup),
                        Err(_) => cgroup.remove()?,
                    }
                    entered
                });
            match entered.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem) => {}
                _ => entered.map_err(Error::host(format!(
                    "enter cgroup {path:?} in {:?}",
                    hierarchy.top
                )))?,
            }
        }
        Ok(())
    }

    /// `None` if the cgroup has no file for it.
    pub fn set(&self, setting: &Setting) -> Option<io::Result<()>> {
        let cgroup = self.with(&setting.controller)?;
        let (file, text) = setting.forms[usize::from(cgroup.is_unified)].as_ref()?;
        let exists = !file.contains('/') && cgroup.directory.join(file).is_file();
        exists.then(|| cgroup.write(file, text))
    }

    fn with(&self, controller: &str) -> Option<&CgroupDirectory> {
        self.0.iter().find(|cgroup| cgroup.controllers.iter().any(|name| name == controller))
    }

    fn freezer(&self) -> Option<&CgroupDirectory> {
        self.with("freezer").or_else(|| self.0.iter().find(|cgroup| cgroup.is_unified))
    }

    pub fn is_frozen(&self) -> bool {
        self.freezer().is_some_and(|cgroup| match cgroup.is_unified {
            true => cgroup.read("cgroup.events").lines().any(|line| line == "frozen 1"),
            false => cgroup.read("freezer.state") == "FROZEN",
        })
    }

    pub fn set_frozen(&self, frozen: bool) -> Result<(), Error> {
        let cgroup = self.freezer().ok_or(Error::NoFreezer)?;
        let set = |frozen: bool| match cgroup.is_unified {
            true => cgroup.write("cgroup.freeze", if frozen { "1" } else { "0" }),
            false => cgroup.write("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
        };
        let is_done =
            || if self.is_frozen() == frozen { Ok(()) } else { Err(ErrorKind::ResourceBusy) };
        retry_while_busy(|| set(frozen).and_then(|()| Ok(is_done()?)))
            .inspect_err(|_| drop(set(false)))
            .map_err(Error::host("use the cgroup's freezer"))
    }

    /// Opens the count of the processes that the host kills for the cgroup's use of memory.
    pub fn oom_kills(&self) -> Option<OomKills> {
        self.with("memory")?.oom_kills()
    }

    /// Removes it, once the processes that are dying in it have gone.
    pub fn remove(&self) -> Result<(), Error> {
        self.0.iter().try_for_each(|cgroup| {
            retry_while_busy(|| cgroup.remove())
                .map_err(Error::host(format!("remove cgroup {:?}", cgroup.directory)))
        })
    }
}

fn retry_while_busy(attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline => {
                sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

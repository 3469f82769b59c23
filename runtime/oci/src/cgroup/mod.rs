//! A container's cgroup: a directory in each of the host's hierarchies that lets the caller make one.
//!
//! It holds the monitor as well as the sandbox, since engines look it up by the monitor's number.

mod hierarchy;
mod settings;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::reason;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use self::hierarchy::Hierarchy;
pub use self::hierarchy::path;
use self::settings::{Otherwise, Setting, settings};
use crate::config::Resources;
use crate::errors::{cannot, refusal};

/// How long processes get to freeze, or to die.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cgroup(Vec<CgroupDirectory>);

#[derive(Clone, Serialize, Deserialize)]
struct CgroupDirectory {
    directory: PathBuf,
    controllers: Vec<String>,
    is_unified: bool,
    /// Whether it was made for this container.
    is_own: bool,
}

impl Cgroup {
    /// Whether a container with no `cgroupsPath` has a use for one.
    pub fn is_needed_for(resources: &Resources) -> bool {
        !settings(resources).is_empty()
    }

    /// Makes the cgroup at `path`, and moves `process` there. After an error it can still be removed.
    pub fn enter(&mut self, path: &Path, process: Pid) -> Result<()> {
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
                _ => entered
                    .map_err(cannot(format!("enter cgroup {path:?} in {:?}", hierarchy.top)))?,
            }
        }
        Ok(())
    }

    /// Sets the limits. Returns whether none is left for Clathra to keep to by itself.
    pub fn limit(&self, resources: &Resources) -> Result<bool> {
        let mut settings = settings(resources);
        // One limit may be bounded by another that is yet to be raised, so each gets two tries.
        settings.retain(|setting| !matches!(self.apply(setting), Some(Ok(()))));
        let mut is_complete = true;
        for setting in settings {
            let field = format!("linux.resources.{}", setting.field);
            match (self.apply(&setting), setting.otherwise) {
                (Some(Ok(())), _) | (None, Otherwise::Skip) => {}
                (Some(Err(error)), _) => {
                    return Err(refusal(
                        field,
                        format!("is refused by the host: {}", reason(&error)),
                    ));
                }
                (None, Otherwise::OwnLimit) => is_complete = false,
                (None, Otherwise::Refuse) => {
                    let why =
                        format!("needs a cgroup that has the {} controller", setting.controller);
                    return Err(refusal(field, why));
                }
            }
        }
        Ok(is_complete)
    }

    /// `None` if there is no file for it.
    fn apply(&self, setting: &Setting) -> Option<io::Result<()>> {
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

    pub fn set_frozen(&self, frozen: bool) -> Result<()> {
        let cgroup = self.freezer().ok_or_else(|| Error::new("the container has no cgroup"))?;
        let set = |frozen: bool| match cgroup.is_unified {
            true => cgroup.write("cgroup.freeze", if frozen { "1" } else { "0" }),
            false => cgroup.write("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
        };
        let is_done =
            || if self.is_frozen() == frozen { Ok(()) } else { Err(ErrorKind::ResourceBusy) };
        retry_while_busy(|| set(frozen).and_then(|()| Ok(is_done()?)))
            .inspect_err(|_| drop(set(false)))
            .map_err(cannot("use the cgroup's freezer"))
    }

    /// Opens the count of the processes that the host kills for the cgroup's use of memory.
    pub fn oom_kills(&self) -> Option<OomKills> {
        let cgroup = self.with("memory")?;
        let file = if cgroup.is_unified { "memory.events" } else { "memory.oom_control" };
        File::open(cgroup.directory.join(file)).ok().map(OomKills)
    }

    /// Removes it, once the processes that are dying in it have gone.
    pub fn remove(&self) -> Result<()> {
        self.0.iter().try_for_each(|cgroup| {
            retry_while_busy(|| cgroup.remove())
                .map_err(cannot(format!("remove cgroup {:?}", cgroup.directory)))
        })
    }
}

pub struct OomKills(File);

impl OomKills {
    pub fn any(&self) -> bool {
        let mut bytes = [0; 512];
        let length = self.0.read_at(&mut bytes, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..length]);
        text.lines().filter_map(|line| line.strip_prefix("oom_kill ")).any(|count| count != "0")
    }
}

impl CgroupDirectory {
    fn make(hierarchy: &Hierarchy, path: &Path) -> io::Result<Self> {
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
            let enabled = self.read("cgroup.subtree_control");
            let is_missing = |name: &&str| !enabled.split(' ').any(|it| it == *name);
            for name in ["cpu", "cpuset", "memory", "pids"].into_iter().filter(is_missing) {
                // A limit that needs a controller which is not to be had is dealt with later.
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

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.join(file)).unwrap_or_default().trim().into()
    }

    fn write(&self, file: &str, text: &str) -> io::Result<()> {
        File::options().write(true).open(self.directory.join(file))?.write_all(text.as_bytes())
    }

    fn remove(&self) -> io::Result<()> {
        match self.is_own.then(|| fs::remove_dir(&self.directory)) {
            Some(Err(error)) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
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

//! `create` and `run`: from a bundle to a monitor whose sandbox waits to begin.
//!
//! The command keeps the caller's rights, and does the cgroup, the hooks and the record. The monitor
//! enters the namespaces, and then gives those rights up.

use std::fs;
use std::path::{Path, PathBuf};

use clathra_linux::container::{self, Listener, Plan};
use libos_base::pal::{Outcome, StartError};
use libos_base::policy::container::{Container, Job};
use libos_base::policy::{Config, Limits, Policy};
use serde::{Deserialize, Serialize};

use super::cgroup::{self, Cgroup};
use super::config::{self, Spec};
use super::proxy::{self, Proxy, Side};
use super::state::{self, Directory, HostProcess, Record, Status};
use super::{Runtime, cannot, log, mounts, namespaces, preopens, refusal, seccomp};
use crate::arguments::oci::Creation;
use crate::error::{Error, Result};
use crate::text::{errno_reason, reason};
use crate::view::{Entry, View, as_path};

/// A bundle, read and found acceptable.
struct Bundle {
    path: PathBuf,
    rootfs: PathBuf,
    spec: Spec,
    view: View,
    passwd: Option<PathBuf>,
    first: Job,
    cgroup: Option<PathBuf>,
}

/// What the command tells the monitor.
#[derive(Serialize, Deserialize)]
struct Confinement {
    cgroup: Cgroup,
    /// Whether that enforces every limit.
    is_complete: bool,
}

impl Runtime {
    pub fn run(&self, creation: &Creation, detach: bool, keep: bool) -> Result<u8> {
        let monitor = self.create(creation, detach)?;
        let status =
            self.start(&creation.id).and_then(|()| if detach { Ok(0) } else { monitor.attend() });
        if status.is_err() || !(detach || keep) {
            self.delete(&creation.id, true)?;
        }
        status
    }

    pub fn create(&self, creation: &Creation, detach: bool) -> Result<Proxy> {
        let Creation { bundle, handover, id, .. } = creation;
        let path = bundle.canonicalize().map_err(cannot(format!("find the bundle {bundle:?}")))?;
        let text = config::read(&path.join("config.json"))?;
        let spec = Spec::parse(&text, &path.join("config.json"))?;
        let directory = self.root.claim(id, &text)?;
        let prepare = || {
            let bundle = self.read(path, spec, id)?;
            let listener = Listener::at(&directory.socket()).map_err(cannot("make a socket"))?;
            let apart = namespaces::gives_own_ids(&bundle.spec);
            Ok((proxy::split(&bundle.spec.process, handover, detach, apart)?, bundle, listener))
        };
        match prepare().inspect_err(|_: &Error| drop(directory.remove()))? {
            (Side::Proxy(command), bundle, listener) => {
                drop(directory);
                command.serve(&self.log, |word, ready| bundle.monitor(word, listener, ready))
            }
            (Side::Command(monitor), bundle, _) => {
                let mut record =
                    bundle.record(&monitor).inspect_err(|_| drop(directory.remove()))?;
                let created = (self.settle(&bundle, &monitor, &directory, &mut record))
                    .and_then(|()| monitor.announce(handover.pid_file.as_deref()));
                match created {
                    Ok(()) => Ok(monitor),
                    Err(error) => {
                        monitor.abandon();
                        self.dismantle(&directory, &record).and(Err(error))
                    }
                }
            }
        }
    }

    fn read(&self, path: PathBuf, spec: Spec, id: &str) -> Result<Bundle> {
        namespaces::check(&spec)?;
        let filter = seccomp::filter(&spec)?;
        let cgroup = match &*spec.linux.cgroups_path {
            "" => {
                Cgroup::is_needed_for(&spec.linux.resources).then(|| format!("clathra-{id}").into())
            }
            given => Some(cgroup::path(given, self.systemd_cgroup)?),
        };
        let given = &spec.root.path;
        let rootfs = path.join(given).canonicalize();
        let rootfs = rootfs.map_err(cannot(format!("find the root file system {given:?}")))?;
        if given.as_os_str().is_empty() || !rootfs.is_dir() {
            return Err(refusal("root.path", "must name a directory"));
        }
        let view = mounts::view(&spec, &path, &rootfs, &self.log)?;
        let passwd = match view.resolve(Path::new("/etc/passwd")).entry {
            Entry::Host(path, _) => Some(path),
            _ => None,
        };
        let first = spec.process.job(filter, passwd.as_deref())?;
        Ok(Bundle { path, rootfs, spec, view, passwd, first, cgroup })
    }

    /// Brings a new monitor to the point where its container is created.
    fn settle(
        &self,
        bundle: &Bundle,
        monitor: &Proxy,
        directory: &Directory,
        record: &mut Record,
    ) -> Result<()> {
        let spec = &bundle.spec;
        if let Some(path) = &bundle.cgroup {
            record.cgroup.enter(path, monitor.pid)?;
        }
        directory.save(record)?;
        let is_complete = record.cgroup.limit(&spec.linux.resources)?;
        if let Some(score) = spec.process.oom_score_adj
            && let Err(error) =
                fs::write(format!("/proc/{}/oom_score_adj", monitor.pid), score.to_string())
        {
            self.log.warn(&format!("cannot set process.oomScoreAdj: {}", reason(&error)));
        }
        monitor.release(&Confinement { cgroup: record.cgroup.clone(), is_complete })?;

        let state = record.describe(&directory.id);
        spec.hooks
            .prestart
            .iter()
            .chain(&spec.hooks.create_runtime)
            .try_for_each(|it| it.run(&state))?;
        record.stage = Status::Created;
        directory.save(record)
    }
}

impl Bundle {
    fn record(&self, monitor: &Proxy) -> Result<Record> {
        let monitor = HostProcess::with_number(monitor.pid.as_raw_pid());
        Ok(Record {
            version: state::VERSION,
            stage: Status::Creating,
            monitor: monitor.ok_or_else(|| Error::new("cannot find the monitor in /proc"))?,
            bundle: self.path.clone(),
            rootfs: self.rootfs.clone(),
            passwd: self.passwd.clone(),
            created: log::now(),
            annotations: self.spec.annotations.clone(),
            cgroup: Cgroup::default(),
        })
    }

    /// The life of the monitor. Returns its exit status.
    fn monitor(
        self,
        confinement: Confinement,
        listener: Listener,
        ready: &mut dyn FnMut(),
    ) -> Result<u8> {
        let Self { spec, view, rootfs, first: Job { program, role }, .. } = self;
        let surroundings = namespaces::enter(&spec)?;
        let (mounts, limits) = (view.mounts(), spec.linux.resources.limits());
        let policy = Policy {
            mounts: mounts.clone(),
            preopens: preopens::choose(&view, &rootfs, as_path(&program.cwd)),
            user: role.user,
            network: surroundings.network,
            // What the cgroup counts can be updated, so the kernel must not count it too.
            limits: Limits {
                processes: limits.processes.filter(|_| !confinement.is_complete),
                ..limits
            },
            ..Policy::default()
        };
        let plan = Plan {
            config: Config { policy, program: program.clone(), ..Config::default() },
            container: Container {
                host_name: surroundings.host_name,
                domain_name: surroundings.domain_name,
                role,
                host_capabilities: None,
            },
            has_own_ids: namespaces::gives_own_ids(&spec),
            has_cgroup: confinement.is_complete,
        };

        let casualties = confinement.cgroup.casualties();
        let outcome = match container::run(plan, listener, ready)? {
            Outcome::Failed(_) if casualties.is_some_and(|it| it.any()) => {
                return Err(Error::new("the host has killed the sandbox for its use of memory")
                    .with_status(crate::error::Status::Killed));
            }
            Outcome::NotStarted(StartError::Mount { index, error }) if index < mounts.len() => {
                let path = as_path(&mounts[index].path);
                return Err(Error::new(format!("cannot mount {path:?}: {}", errno_reason(error))));
            }
            outcome => outcome,
        };
        proxy::status(outcome, &program, limits)
    }
}

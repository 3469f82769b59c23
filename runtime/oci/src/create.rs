//! `create` and `run`: read a bundle, and fork a monitor whose sandbox waits for `start`.
//!
//! The command keeps the caller's rights, and does the cgroup, the hooks and the record. The monitor
//! enters the namespaces, and then gives those rights up.

use std::fs;
use std::path::{Path, PathBuf};

use clathra_linux::cgroup::Cgroup;
use clathra_linux::container::{self, Listener, Plan};
use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::as_path;
use clathra_manifest::text::{errno_reason, reason};
use clathra_manifest::view::{Entry, View};
use libos_base::pal::{Outcome, StartError};
use libos_base::policy::container::{Container, Job};
use libos_base::policy::{Config, Limits, Policy};
use serde::{Deserialize, Serialize};

use crate::config::Spec;
use crate::errors::{cannot, cgroup_failure, refusal};
use crate::options::CreateOptions;
use crate::proxy::{Proxy, Side};
use crate::runtime::Runtime;
use crate::state::{Directory, HostProcess, Record, Status};
use crate::{cgroup, config, log, mounts, namespaces, preopens, proxy, state};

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
struct CgroupSetup {
    cgroup: Cgroup,
    /// Whether that enforces every limit.
    is_complete: bool,
}

impl Runtime {
    pub fn run(&self, options: &CreateOptions, detach: bool, keep: bool) -> Result<u8> {
        let monitor = self.create(options, detach)?;
        let status = self
            .start(&options.id)
            .and_then(|()| if detach { Ok(0) } else { monitor.wait_attached() });
        if status.is_err() || !(detach || keep) {
            self.delete(&options.id, true)?;
        }
        status
    }

    pub fn create(&self, options: &CreateOptions, detach: bool) -> Result<Proxy> {
        let CreateOptions { bundle, process_options, id, .. } = options;
        let path = bundle.canonicalize().map_err(cannot(format!("find the bundle {bundle:?}")))?;
        let text = config::read(&path.join("config.json"))?;
        let spec = Spec::parse(&text, &path.join("config.json"))?;
        let directory = self.root.claim(id, &text)?;
        let prepare = || {
            let bundle = self.read(path, spec, id)?;
            let listener = Listener::at(&directory.socket()).map_err(cannot("make a socket"))?;
            let new_pid_namespace = namespaces::gives_own_ids(&bundle.spec);
            Ok((
                proxy::fork_proxy(
                    &bundle.spec.process,
                    process_options,
                    detach,
                    new_pid_namespace,
                )?,
                bundle,
                listener,
            ))
        };
        match prepare().inspect_err(|_: &Error| drop(directory.remove()))? {
            (Side::Proxy(command), bundle, listener) => {
                drop(directory);
                command.serve(&self.log, |message, ready| bundle.monitor(message, listener, ready))
            }
            (Side::Command(monitor), bundle, _) => {
                let mut record =
                    bundle.record(&monitor).inspect_err(|_| drop(directory.remove()))?;
                let created = (self.finish_creation(&bundle, &monitor, &directory, &mut record))
                    .and_then(|()| monitor.write_pid_file(process_options.pid_file.as_deref()));
                match created {
                    Ok(()) => Ok(monitor),
                    Err(error) => {
                        monitor.kill();
                        self.destroy(&directory, &record).and(Err(error))
                    }
                }
            }
        }
    }

    fn read(&self, path: PathBuf, spec: Spec, id: &str) -> Result<Bundle> {
        namespaces::check(&spec)?;
        let filter = spec.seccomp_filter()?;
        let cgroup = match &*spec.linux.cgroups_path {
            "" => {
                cgroup::is_needed_for(&spec.linux.resources).then(|| format!("clathra-{id}").into())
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
    fn finish_creation(
        &self,
        bundle: &Bundle,
        monitor: &Proxy,
        directory: &Directory,
        record: &mut Record,
    ) -> Result<()> {
        let spec = &bundle.spec;
        if let Some(path) = &bundle.cgroup {
            record.cgroup.enter(path, monitor.pid).map_err(cgroup_failure)?;
        }
        directory.save(record)?;
        let is_complete = cgroup::limit(&record.cgroup, &spec.linux.resources)?;
        if let Some(score) = spec.process.oom_score_adj
            && let Err(error) =
                fs::write(format!("/proc/{}/oom_score_adj", monitor.pid), score.to_string())
        {
            self.log.warn(&format!("cannot set process.oomScoreAdj: {}", reason(&error)));
        }
        monitor.release(&CgroupSetup { cgroup: record.cgroup.clone(), is_complete })?;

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
        setup: CgroupSetup,
        listener: Listener,
        ready: &mut dyn FnMut(),
    ) -> Result<u8> {
        let Self { spec, view, rootfs, first: Job { program, role }, .. } = self;
        let entered = namespaces::enter(&spec)?;
        let (mounts, limits) = (view.mounts(), spec.linux.resources.limits());
        let policy = Policy {
            mounts: mounts.clone(),
            preopens: preopens::choose(&view, &rootfs, as_path(&program.cwd)),
            user: role.user,
            network: entered.network,
            // What the cgroup counts can be updated, so the kernel must not count it too.
            limits: Limits { processes: limits.processes.filter(|_| !setup.is_complete), ..limits },
            ..Policy::default()
        };
        let plan = Plan {
            config: Config { policy, program: program.clone(), ..Config::default() },
            container: Container {
                host_name: entered.host_name,
                domain_name: entered.domain_name,
                role,
                host_capabilities: None,
            },
            has_own_ids: namespaces::gives_own_ids(&spec),
            has_cgroup: setup.is_complete,
        };

        let oom_kills = setup.cgroup.oom_kills();
        let outcome = container::run(plan, listener, ready)
            .map_err(|error| Error::new(error.to_string()).maybe_help(error.help()))?;
        let outcome = match outcome {
            Outcome::Failed(_) if oom_kills.is_some_and(|it| it.any()) => {
                return Err(Error::new("the host has killed the sandbox for its use of memory")
                    .with_status(clathra_manifest::error::Status::Killed));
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

//! Turns the record of a run into the request that lets the program run again.

use std::collections::HashSet;
use std::env;
use std::path::{Path, PathBuf};

use clathra_manifest::Comments;
use clathra_manifest::error::Result;
use clathra_manifest::paths::as_path;
use clathra_manifest::plan::Plan;
use clathra_manifest::request::{MountKind, Request};
use clathra_manifest::values::{GuestPath, Variable};

use super::learned::Learned;
use super::record::Record;
use super::{files, include, network};

impl Learned {
    /// Adds what `record` holds to the user's own `request`, for a manifest at `output`.
    pub fn infer(record: Record<'_>, request: Request, output: &Path) -> Result<Self> {
        record.check_size()?;
        let mut learned = Self { request, comments: Comments::default(), warnings: Vec::new() };
        learned.request.no_system = !record.used_system;
        learned.fix_start(record.plan);
        files::grant(&record, &mut learned)?;
        network::grant(&record.network, &mut learned.request.network);
        learned.fix_variables(&record);
        include::name(&record, &mut learned.request.pack);
        let is_writable = |kind: &MountKind| matches!(kind, MountKind::ReadWrite(host) if output.starts_with(host));
        if learned.request.mounts.iter().any(|mount| is_writable(&mount.kind)) {
            learned
                .warnings
                .push("the program can change this manifest: move it out of the rw mounts".into());
        }
        Ok(learned)
    }

    /// Makes the start independent of the caller's directory and `PATH`.
    fn fix_start(&mut self, plan: &Plan) {
        let (found, program) = (&plan.config.program, &mut self.request.program);
        let typed = std::mem::replace(&mut program.name, as_path(&found.path).into());
        program.argv0 = Some(typed);
        let cwd = as_path(&found.cwd);
        let cwd = if cwd.to_str().is_some() { cwd } else { Path::new("/") };
        self.request.cwd = Some((GuestPath(cwd.into()), None));
    }

    /// Sets `HOME` and `PATH` if they have led to something, as another caller's would not.
    fn fix_variables(&mut self, record: &Record<'_>) {
        let Learned { request, .. } = self;
        let holders: HashSet<_> = record.files.keys().filter_map(|path| path.parent()).collect();
        let is_used = |path: &PathBuf| holders.contains(&*record.plan.view.resolve(path).path);
        let search_path = record.variable("PATH").unwrap_or_default();
        let mut directories: Vec<_> = env::split_paths(&search_path).collect();
        let search_path = directories.iter().any(is_used).then(|| {
            directories.retain(|path| is_used(path) || record.is_system(path));
            env::join_paths(directories).unwrap_or(search_path)
        });
        let home = record
            .variable("HOME")
            .filter(|home| request.mounts.iter().any(|mount| mount.path.starts_with(home)));
        for (name, value) in [("HOME", home), ("PATH", search_path)] {
            let value = value.filter(|value| value.to_str().is_some());
            if value.is_some() && request.env.iter().all(|given| given.name != name) {
                request.env.push(Variable { name: name.into(), value });
            }
        }
    }
}

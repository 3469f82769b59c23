//! The host's hierarchies of cgroups, and this process's place in each.

use std::fs;
use std::path::{Path, PathBuf};

use host_os::mountinfo::host_mounts;

pub struct Hierarchy {
    pub top: PathBuf,
    /// Empty for version 2.
    pub controllers: Vec<String>,
    /// This process's cgroup, from `top`.
    own: PathBuf,
}

impl Hierarchy {
    /// Those that are mounted here.
    pub fn all() -> Vec<Self> {
        let mounts = host_mounts();
        let find = |(controllers, own): (Vec<String>, PathBuf)| {
            // A later mount may lie over an earlier one.
            let mount = mounts.iter().rev().find(|mount| match controllers.first() {
                Some(name) => {
                    mount.kind == "cgroup" && mount.options.split(',').any(|it| it == name)
                }
                None => mount.kind == "cgroup2",
            })?;
            let own = own.strip_prefix(&mount.root).ok()?.into();
            Some(Self { top: mount.point.clone(), controllers, own })
        };
        memberships().into_iter().filter_map(find).collect()
    }

    pub fn is_unified(&self) -> bool {
        self.controllers.is_empty()
    }

    /// Where `path` leads, from `top`. A cgroup of version 2 that holds a process, as the caller's
    /// does, can have no children with limits, so there a relative path starts at its parent.
    pub fn place(&self, path: &Path) -> PathBuf {
        match path.strip_prefix("/") {
            Ok(from_top) => from_top.into(),
            Err(_) if self.is_unified() => self.own.parent().unwrap_or(&self.own).join(path),
            Err(_) => self.own.join(path),
        }
    }
}

/// The parent of this process's cgroup of version 2, where systemd mounts that hierarchy.
pub fn own_parent() -> Option<PathBuf> {
    let (_, own) = memberships().into_iter().find(|(controllers, _)| controllers.is_empty())?;
    Some(Path::new("/sys/fs/cgroup").join(own.strip_prefix("/").ok()?.parent()?))
}

/// The controllers of each hierarchy, and this process's cgroup in it.
fn memberships() -> Vec<(Vec<String>, PathBuf)> {
    let parse = |line: &str| {
        let (names, own) = line.split_once(':')?.1.split_once(':')?;
        Some((names.split_terminator(',').map(Into::into).collect(), own.into()))
    };
    fs::read_to_string("/proc/self/cgroup").unwrap_or_default().lines().filter_map(parse).collect()
}

//! The host's hierarchies of cgroups, and where a container goes in each.

use std::fs;
use std::path::{Component, Path, PathBuf};

use clathra_manifest::error::Result;

use crate::errors::refusal;
use crate::mountinfo::host_mounts;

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
        let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let find = |line: &str| {
            let (names, own) = line.split_once(':')?.1.split_once(':')?;
            let controllers: Vec<String> = names.split_terminator(',').map(Into::into).collect();
            // A later mount may lie over an earlier one.
            let mount = mounts.iter().rev().find(|mount| match controllers.first() {
                Some(name) => {
                    mount.kind == "cgroup" && mount.options.split(',').any(|it| it == name)
                }
                None => mount.kind == "cgroup2",
            })?;
            let own = Path::new(own).strip_prefix(&mount.root).ok()?.into();
            Some(Self { top: mount.point.clone(), controllers, own })
        };
        memberships.lines().filter_map(find).collect()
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

/// `cgroupsPath`, which for `systemd` is `SLICE:PREFIX:NAME`, as a path that cannot climb.
pub fn path(given: &str, systemd: bool) -> Result<PathBuf> {
    let refuse = |why| refusal("linux.cgroupsPath", format!("{given:?} {why}"));
    let path = match given.split(':').collect::<Vec<_>>()[..] {
        _ if !systemd => given.into(),
        [slice, prefix, name] if !given.contains('/') => unit(slice, prefix, name),
        _ => return Err(refuse("is not SLICE:PREFIX:NAME")),
    };
    if path.file_name().is_none() || path.components().any(|it| it == Component::ParentDir) {
        return Err(refuse("must name a cgroup, with no `..`"));
    }
    Ok(path)
}

/// Where systemd would put a scope. A slice `a-b.slice` is inside `a.slice`.
fn unit(slice: &str, prefix: &str, name: &str) -> PathBuf {
    let stem = if slice.is_empty() { "system" } else { slice.trim_end_matches(".slice") };
    let ends = stem.match_indices('-').map(|(at, _)| at).chain([stem.len()]);
    let slices = ends.filter(|_| stem != "-").map(|end| format!("{}.slice", &stem[..end]));
    ["/".into()].into_iter().chain(slices).chain([format!("{prefix}-{name}.scope")]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_is_inside_those_that_its_name_starts_with() {
        let expected = "/pods.slice/pods-best.slice/cri-box.scope";
        assert_eq!(path("pods-best.slice:cri:box", true).unwrap(), Path::new(expected));
        assert_eq!(path("-.slice:cri:box", true).unwrap(), Path::new("/cri-box.scope"));
    }

    #[test]
    fn a_path_names_a_cgroup_of_its_own() {
        assert!(["/", ".", "../x", "/a/../b"].iter().all(|given| path(given, false).is_err()));
        assert!(["a:b", "a:b:../c", "/x"].iter().all(|given| path(given, true).is_err()));
    }
}

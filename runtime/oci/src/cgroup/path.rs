//! `linux.cgroupsPath`.

use std::path::{Component, PathBuf};

use clathra_manifest::error::Result;

use crate::errors::refusal;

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
    use std::path::Path;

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

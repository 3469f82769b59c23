//! The directories that a WASI guest starts with.
//!
//! wasi-libc cannot tell `/x` from `x`. For either it takes the preopen with the longest matching
//! name, and of two such the later. A preopen `/x` therefore hides `./x`, and is left out if there
//! is one; and `/`, whose name is as short as that of `.`, must come before it.

use std::collections::HashSet;
use std::path::Path;

use libos_base::policy::{Preopen, Source};

use crate::paths::to_bytes;
use crate::request::{MountKind, MountRequest};
use crate::view::View;

pub fn choose(mounts: &[MountRequest], view: &View, cwd: &Path) -> Vec<Preopen> {
    let named: Vec<_> = mounts
        .iter()
        .filter_map(|mount| match &mount.kind {
            MountKind::Preopened { name, .. } => {
                Some(Preopen { name: to_bytes(name), path: to_bytes(&mount.path) })
            }
            _ => None,
        })
        .collect();
    if named.is_empty() { defaults(mounts, view, cwd) } else { named }
}

/// `.`, the user's mounts and `/tmp`.
fn defaults(mounts: &[MountRequest], view: &View, cwd: &Path) -> Vec<Preopen> {
    let mut seen = HashSet::new();
    let (root, others): (Vec<_>, Vec<_>) = mounts
        .iter()
        .map(|mount| directory_of(&mount.path, view))
        .chain([Path::new("/tmp")])
        .filter(|&path| seen.insert(path) && !hides_a_local_name(path, view, cwd))
        .partition(|path| path.parent().is_none());
    let preopen = |path| Preopen { name: to_bytes(path), path: to_bytes(path) };
    root.into_iter().chain([Path::new(".")]).chain(others).map(preopen).collect()
}

/// Only a directory can be preopened, so a file is reached through the one that holds it.
fn directory_of<'a>(path: &'a Path, view: &View) -> &'a Path {
    match view.resolve(path).entry {
        entry if entry.is_non_directory() => path.parent().unwrap_or(path),
        _ => path,
    }
}

fn hides_a_local_name(path: &Path, view: &View, cwd: &Path) -> bool {
    let Some(name) = path.strip_prefix("/").ok().filter(|name| name.file_name().is_some()) else {
        return false;
    };
    let local = view.resolve(&cwd.join(name));
    // What a vault holds cannot be seen from here, and is taken not to clash.
    let is_in_vault = matches!(view.mount_of(&local.path), Some((_, Source::Encrypted { .. })));
    !local.entry.is_missing() && !is_in_vault && local.path != view.resolve(path).path
}

//! Makes names in a tmpfs read-only where a program would expect its writes to reach the host.
//!
//! In `~/project`, `mv in ../out` looks like a move on the host, and SQLite takes it that a journal
//! stays beside its database. In a tmpfs either would be lost with the sandbox, so it must fail.

use std::collections::{BTreeSet, HashSet};
use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use libos_base::policy::{HostAccess, NamePattern, ReadOnlyNames, Source};

use super::mounts::{Grant, SCRATCH};
use crate::paths::{as_path, to_bytes};
use crate::request::Request;
use crate::view::View;

pub fn names(request: &Request, grants: &[Grant], view: &View, home: &Path) -> Vec<ReadOnlyNames> {
    let mut found = BTreeSet::new();
    let mut refuse = |directory: &Path, names| {
        found.insert(ReadOnlyNames { directory: to_bytes(directory), names });
    };
    let tmpfs_of = |path| match view.mount_of(path) {
        Some((top, Source::Tmpfs { .. })) => Some(top),
        _ => None,
    };
    let (is_asked_for, place) = (grants.iter().any(|it| it.path == home), view.place_for(home));
    let is_scratch = SCRATCH.iter().any(|(path, _)| place == Path::new(path));
    if tmpfs_of(&place) == Some(&*place) && !is_asked_for && !is_scratch && is_real(request, home) {
        refuse(&place, NamePattern::Undotted);
    }

    let mut seen = HashSet::new();
    for (path, source) in view.iter().filter(|(_, it)| !matches!(it, Source::Packed { .. })) {
        let Some(&(host, access)) = source.host_paths().first() else { continue };
        let is_writable = access == HostAccess::ReadWrite;
        let above = path.ancestors().skip(1).take_while(|it| seen.insert((*it, is_writable)));
        for directory in above.filter(|it| tmpfs_of(it).is_some_and(|top| top != *it)) {
            if !stays_writable(directory, &place, is_writable) {
                refuse(directory, NamePattern::All);
            }
        }
        let is_file = || matches!(source, Source::Host { .. }) && as_path(host).is_file();
        if let Some((directory, name)) = path.parent().zip(path.file_name())
            && is_writable
            && tmpfs_of(directory).is_some()
            && is_file()
        {
            refuse(directory, NamePattern::DerivedFrom(to_bytes(name)));
        }
    }
    found.into_iter().collect()
}

/// Whether the user could take `home` for a directory of the host's. One that Clathra or a manifest
/// has made up is nobody's.
fn is_real(request: &Request, home: &Path) -> bool {
    let is_named = request.env.iter().any(|variable| variable.name == "HOME");
    let is_callers = env::var_os("HOME").is_some_and(|callers| Path::new(&callers) == home);
    request.follows_caller() && (is_callers || is_named && home.is_dir())
}

/// Tools expect to write in a dot directory of the home, whatever else is mounted there. So they can
/// further down, unless that could lose a file from a writable mount.
fn stays_writable(directory: &Path, home: &Path, leads_to_writable: bool) -> bool {
    directory.strip_prefix(home).is_ok_and(|inside| {
        inside.as_os_str().as_bytes().starts_with(b".")
            && (inside.iter().count() == 1 || !leads_to_writable)
    })
}

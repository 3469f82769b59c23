//! Infers `[pack] include`: the system files that a bundle or a signed enclave will need.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clathra_bundle::Dependencies;
use clathra_manifest::request::PackRequest;
use clathra_manifest::values::GuestPath;
use clathra_manifest::view::{Entry, Resolved};

use super::record::{MAX_INCLUDED, Record};

/// These tell of the learner's host. A bundle has its own.
const OF_THIS_HOST: [&str; 5] =
    ["/etc/group", "/etc/hosts", "/etc/nsswitch.conf", "/etc/passwd", "/etc/resolv.conf"];

/// Names each file that the run used, and that is not kept anyway. A directory is never named, since
/// that would stand for all that is in it.
pub fn name(record: &Record<'_>, pack: &mut PackRequest) {
    if record.system.len() > MAX_INCLUDED {
        return;
    }
    let kept = Dependencies::of_program(record.plan).unwrap_or_default();
    let (mut files, mut links) = (BTreeSet::new(), Vec::new());
    for path in record.system.iter().filter(|path| !OF_THIS_HOST.map(Path::new).contains(&&***path))
    {
        match record.plan.view.resolve(path) {
            Resolved { entry: Entry::Host(_, file), .. } if file.is_file() => {
                files.insert(path.clone());
            }
            Resolved { path: target, .. } if target != *path => links.push((path, target)),
            _ => {}
        }
    }
    // A link to a directory is kept if it is on the way to a file.
    let through = |(link, target): (&PathBuf, PathBuf)| {
        let inside = files.iter().find_map(|file| file.strip_prefix(&target).ok())?;
        (!kept.contains(link)).then(|| link.join(inside))
    };
    let ways: Vec<_> = links.into_iter().filter_map(through).collect();
    files.extend(ways);
    files.retain(|path| !kept.contains(path) && path.to_str().is_some());
    pack.include = files.into_iter().map(|path| (GuestPath(path), None)).collect();
}

//! The directories that a WASI guest in a container starts with.
//!
//! wasi-libc cannot tell `/x` from `x`, and takes the later of `/` and `.` for both. So away from the
//! root, each directory at the top of the view is preopened too, unless it would hide a `./x`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use clathra_manifest::paths::{sorted_names, to_bytes};
use clathra_manifest::view::{Entry, View};
use libos_base::policy::Preopen;

/// Of directories at the top, which the image chooses.
const MAX_TOP_DIRECTORIES: usize = 64;

/// `root` is the host's path of the root file system.
pub fn choose(view: &View, root: &Path, cwd: &Path) -> Vec<Preopen> {
    let mounted = view.iter().filter_map(|(path, _)| path.iter().nth(1).map(OsString::from));
    let names: BTreeSet<_> = sorted_names(root).into_iter().flatten().chain(mounted).collect();
    let is_wanted = |name: &OsString| {
        let entry = view.resolve(&Path::new("/").join(name)).entry;
        (entry.is_host_directory() || matches!(entry, Entry::Virtual))
            && view.resolve(&cwd.join(name)).entry.is_missing()
    };
    let tops = names
        .into_iter()
        .filter(is_wanted)
        .take(MAX_TOP_DIRECTORIES)
        .map(|name| Path::new("/").join(name));
    let all = ["/".into(), ".".into()].into_iter().chain(tops);
    all.map(|path| Preopen { name: to_bytes(&path), path: to_bytes(&path) }).collect()
}

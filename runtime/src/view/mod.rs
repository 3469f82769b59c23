//! The guest's file tree, as the host can work it out before the sandbox starts.

mod packed;
mod walk;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::ops::Bound;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use libos_base::abi::fs::PATH_MAX;
use libos_base::engine;
use libos_base::policy::{HostAccess, Mount, Source};

pub use self::packed::Stored;
pub use self::walk::{Entry, Resolved};
use crate::error::{Error, Result};

/// The most names in the path of a mount.
const MAX_DEPTH: usize = 128;

/// Mounts by guest path. Paths sort by component, so an outer mount comes before those inside it.
#[derive(Clone, Debug, Default)]
pub struct View(BTreeMap<PathBuf, Source>);

impl View {
    /// Adds a mount in place of any that is there, and returns where it went: links that lead to
    /// `path` are followed, as `mount(2)` follows them.
    pub fn add(&mut self, path: &Path, source: Source) -> Result<PathBuf> {
        check_size(path)?;
        let place = self.place_for(path);
        if place.starts_with(engine::TREE) {
            let tree = engine::TREE;
            return Err(Error::new(format!("mount {path:?}: {tree} is kept for Clathra itself")));
        }
        self.0.insert(place.clone(), source);
        Ok(place)
    }

    /// Where a mount at `path` would go.
    pub fn place_for(&self, path: &Path) -> PathBuf {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.resolve(parent).path.join(name),
            _ => path.to_owned(),
        }
    }

    /// Adds a mount at a path that is known to have no link in it.
    pub fn insert(&mut self, path: PathBuf, source: Source) {
        self.0.insert(path, source);
    }

    /// Takes away the mounts at and under `path`.
    pub fn clear(&mut self, path: &Path) {
        self.0.retain(|place, _| !place.starts_with(path));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Source)> {
        self.0.iter().map(|(path, source)| (path.as_path(), source))
    }

    /// The innermost mount that holds `path`.
    pub fn mount_of(&self, path: &Path) -> Option<(&Path, &Source)> {
        let mut outer = path;
        loop {
            let mut earlier = self.0.range::<Path, _>((Bound::Unbounded, Bound::Included(outer)));
            let (place, source) = earlier.next_back()?;
            if outer.starts_with(place) {
                return Some((place, source));
            }
            // A mount that holds the path sorts before this one, and so holds this one too.
            let shared = outer.iter().zip(place).take_while(|(one, other)| one == other).count();
            outer = outer.ancestors().nth(outer.iter().count() - shared)?;
        }
    }

    /// A guest path of the host file `host`, which has no link in it.
    pub fn place_of(&self, host: &Path) -> Option<PathBuf> {
        self.iter().find_map(|(place, source)| {
            let guest = join(place, host.strip_prefix(as_path(source.shown_path()?)).ok()?);
            self.resolve(&guest).entry.is_host(host).then_some(guest)
        })
    }

    pub fn mounts(&self) -> Vec<Mount> {
        let mount = |(path, source): (&Path, &Source)| Mount {
            path: to_bytes(path),
            source: source.clone(),
        };
        self.iter().map(mount).collect()
    }

    fn leads_to_a_mount(&self, path: &Path) -> bool {
        let mut later = self.0.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(path))
    }
}

/// Refuses a mount's path that is too long to be worth following.
pub fn check_size(path: &Path) -> Result<()> {
    if path.as_os_str().len() < PATH_MAX && path.iter().count() <= MAX_DEPTH + 1 {
        return Ok(());
    }
    let start: PathBuf = path.iter().take(4).collect();
    let (start, most) = (format!("{:.60}...", start.to_string_lossy()), PATH_MAX - 1);
    Err(Error::new(format!("mount {start:?}: its path has over {MAX_DEPTH} names or {most} bytes")))
}

pub fn host_source(path: &Path, access: HostAccess) -> Source {
    Source::Host { path: to_bytes(path), access }
}

/// As [`Path::join`], which would put a slash after a file if `rest` is empty.
pub fn join(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}

/// What a directory holds, in an order that does not depend on its file system.
pub fn sorted_names(directory: &Path) -> io::Result<Vec<OsString>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

pub fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn to_bytes(text: impl AsRef<OsStr>) -> Vec<u8> {
    text.as_ref().as_bytes().to_vec()
}

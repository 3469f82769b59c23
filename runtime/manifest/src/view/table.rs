//! The mount table of a view, and the queries that follow no link.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use libos_base::policy::{HostAccess, Mount, Source};

use crate::paths::to_bytes;

/// Mounts by guest path. Paths sort by component, so an outer mount comes before those inside it.
#[derive(Clone, Debug, Default)]
pub struct View(BTreeMap<PathBuf, Source>);

impl View {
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

    pub fn mounts(&self) -> Vec<Mount> {
        let mount = |(path, source): (&Path, &Source)| Mount {
            path: to_bytes(path),
            source: source.clone(),
        };
        self.iter().map(mount).collect()
    }

    pub(super) fn leads_to_a_mount(&self, path: &Path) -> bool {
        let mut later = self.0.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.next().is_some_and(|(next, _)| next.starts_with(path))
    }
}

pub fn host_source(path: &Path, access: HostAccess) -> Source {
    Source::Host { path: to_bytes(path), access }
}

//! The view: the guest's file tree, as the host models it before the sandbox starts.

mod packed;
mod table;
mod walk;

use std::path::{Path, PathBuf};

use libos_base::abi::fs::PATH_MAX;
use libos_base::engine;
use libos_base::policy::Source;

pub use self::packed::Stored;
pub use self::table::{View, host_source};
pub use self::walk::{Entry, Resolved};
use crate::error::{Error, Result};
use crate::paths::{as_path, join};

/// The most names in the path of a mount.
const MAX_DEPTH: usize = 128;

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
        self.insert(place.clone(), source);
        Ok(place)
    }

    /// Where a mount at `path` would go.
    pub fn place_for(&self, path: &Path) -> PathBuf {
        match (path.parent(), path.file_name()) {
            (Some(parent), Some(name)) => self.resolve(parent).path.join(name),
            _ => path.to_owned(),
        }
    }

    /// A guest path of the host file `host`, which has no link in it.
    pub fn place_of(&self, host: &Path) -> Option<PathBuf> {
        self.iter().find_map(|(place, source)| {
            let guest = join(place, host.strip_prefix(as_path(source.shown_path()?)).ok()?);
            self.resolve(&guest).entry.is_host(host).then_some(guest)
        })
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

//! Chooses the guest's working directory.

use std::env;
use std::path::{Path, PathBuf};

use super::mounts::Grant;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::text::mount_option;
use crate::values::GuestPath;
use crate::view::{Entry, View};

/// Where the guest starts.
pub struct WorkingDirectory {
    pub path: PathBuf,
    /// Whether it is `/` only because the guest cannot see the caller's directory.
    pub is_fallback: bool,
}

impl WorkingDirectory {
    pub fn choose(request: &Request, grants: &[Grant], view: &View) -> Result<Self> {
        if let Some((GuestPath(path), location)) = &request.cwd {
            return Self::named(path, view).map_err(|error| error.at(location.clone()));
        }
        // A directory that only leads to a mount counts, so that `--ro file cat file` works.
        let is_visible = |current: &PathBuf| {
            view.resolve(current).entry.is_host(current)
                || grants.iter().any(|grant| grant.path.starts_with(current))
        };
        let current = env::current_dir().ok().filter(|_| request.follows_caller());
        let alias = |current: &Path| grants.iter().find_map(|grant| grant.alias_of(current));
        Ok(match current.and_then(|it| if is_visible(&it) { Some(it) } else { alias(&it) }) {
            Some(path) => Self { path, is_fallback: false },
            None => Self { path: "/".into(), is_fallback: true },
        })
    }

    fn named(path: &Path, view: &View) -> Result<Self> {
        let refuse = |why| Error::new(format!("working directory {path:?} {why}"));
        match view.resolve(path).entry {
            Entry::Missing => Err(refuse("is not in the guest's view").maybe_help(
                path.is_dir().then(|| format!("add {}", mount_option("--ro", path, path))),
            )),
            entry if entry.is_non_directory() => Err(refuse("is not a directory")),
            _ => Ok(Self { path: path.into(), is_fallback: false }),
        }
    }
}

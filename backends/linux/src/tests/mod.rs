//! Tests of the boundary, in which a [`puppet`] plays a guest that has taken the kernel over.
//! Each runs under every kind of confinement, and touches only what it has set up itself.

mod cache;
mod confinement;
mod monitor;
mod network;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use libos_core::policy::{HostAccess, Mount};
use tempfile::TempDir;

use crate::puppet;

/// The directories `ro`, `rw` and `hidden`, each with a `file`.
struct Tree(TempDir);

/// The indices of [`Tree::mounts`].
const RO: usize = 0;
const RW: usize = 1;

impl Tree {
    fn new() -> Self {
        let tree = Self(tempfile::tempdir().unwrap());
        for directory in ["ro", "rw", "hidden"] {
            let file = tree.path(directory).join("file");
            fs::create_dir(tree.path(directory)).unwrap();
            fs::write(&file, directory).unwrap();
            fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        }
        tree
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn mode(&self, name: &str) -> u32 {
        fs::symlink_metadata(self.path(name)).unwrap().permissions().mode() & 0o7777
    }

    fn mount(&self, name: &str, access: HostAccess) -> Mount {
        puppet::mount(&self.path(name), access)
    }

    fn mounts(&self) -> [Mount; 2] {
        [self.mount("ro", HostAccess::ReadOnly), self.mount("rw", HostAccess::ReadWrite)]
    }
}

//! Tests of the boundary, in which a [`test_kernel`] plays a guest that has
//! taken the kernel over. Each runs under every kind of confinement, and touches only what it has
//! set up itself.

mod cache;
mod confinement;
mod enclave_host;
mod files;
mod flags;
mod metadata;
mod monitor;
mod mounted_files;
mod network;
mod processes;
mod split;
mod terminal;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use libos_base::abi::Errno;
use libos_base::policy::{HostAccess, Mount};
use rustix::event::Timespec;
use tempfile::TempDir;

use crate::launch::Launcher;
use crate::test_kernel;

/// The directories `ro`, `rw` and `hidden`, each with a `file`.
struct Tree(TempDir);

/// The indices of [`Tree::mounts_and_proc`].
const RO: usize = 0;
const RW: usize = 1;
const PROC: usize = 2;

/// How long a test waits for what must happen.
const TIMEOUT: Timespec = Timespec { tv_sec: 60, tv_nsec: 0 };

/// For a test that is ignored under `cfg(no_namespaces)`.
fn launchers_with_namespaces() -> Vec<Launcher> {
    let mut launchers = test_kernel::launchers();
    launchers.retain(|launcher| launcher.namespaces);
    assert!(!launchers.is_empty(), "this host allows no user namespaces");
    launchers
}

/// Why the host refuses `entry` of another process in `/proc`. In a mount namespace it follows no link.
fn refusal_in_proc(launcher: Launcher, entry: &str) -> Errno {
    if launcher.namespaces && entry.starts_with("root/") { Errno::LOOP } else { Errno::ACCES }
}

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
        test_kernel::mount(&self.path(name), access)
    }

    /// The host's `/proc` is the worst that a user could add, and the only way to it in a
    /// namespace.
    fn mounts_and_proc(&self) -> [Mount; 3] {
        let [read_only, writable] = self.mounts();
        [read_only, writable, test_kernel::mount("/proc".as_ref(), HostAccess::ReadOnly)]
    }

    fn mounts(&self) -> [Mount; 2] {
        [self.mount("ro", HostAccess::ReadOnly), self.mount("rw", HostAccess::ReadWrite)]
    }
}

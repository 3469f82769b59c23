//! The host's side of a policy: which host files a sandbox may reach, and how.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use libos_base::abi::fs::NAME_MAX;
use libos_base::policy::{HostAccess, Mount, Policy, Source, beneath};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, openat, openat2};
use rustix::io::Errno;
use rustix::path::Arg;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::Error;

/// A launch takes up to four descriptors for each, and a caller's soft limit is often 1,024.
const MANY_MOUNTS: usize = 150;

/// The host mounts of a policy, in order.
pub struct View {
    pub mounts: Vec<HostMount>,
}

pub struct HostMount {
    pub path: PathBuf,
    /// `O_PATH`
    pub handle: OwnedFd,
    pub is_directory: bool,
    pub writable: bool,
    /// For a file whose name the guest is to follow: the directory that holds it, as `O_PATH`.
    pub holder: Option<Arc<OwnedFd>>,
    /// Relative paths in this mount that the guest cannot see, as other mounts lie over them.
    /// Only a mount namespace can keep a sandbox out of them.
    pub covered: Vec<PathBuf>,
}

impl View {
    pub fn open(policy: &Policy) -> Result<Self, Error> {
        if policy.mounts.len() > MANY_MOUNTS {
            allow_more_descriptors();
        }
        let (mut mounts, mut holders) = (Vec::new(), HashMap::new());
        for (index, mount) in policy.mounts.iter().enumerate() {
            for (path, access) in mount.source.host_paths() {
                let path = as_path(path);
                let failed = |error| Error::Mount { path: path.into(), source: From::from(error) };
                let handle = locate(path).map_err(failed)?;
                let over = |later: &Mount| Some(as_path(beneath(&later.path, &mount.path)?).into());
                let is_directory = is_directory(&handle).map_err(failed)?;
                let is_followed = !is_directory && matches!(mount.source, Source::Host { .. });
                let holder = path.parent().filter(|_| is_followed).and_then(|parent| {
                    holders
                        .entry(parent)
                        .or_insert_with(|| locate(parent).ok().map(Arc::new))
                        .clone()
                });
                mounts.push(HostMount {
                    path: path.into(),
                    is_directory,
                    holder,
                    handle,
                    writable: access == HostAccess::ReadWrite,
                    covered: policy.mounts[index + 1..].iter().filter_map(over).collect(),
                });
            }
        }
        Ok(Self { mounts })
    }

    /// Covers the host's `directory` in every mount that it is inside.
    pub fn cover(&mut self, directory: &Path) {
        for mount in &mut self.mounts {
            let inside = mount.inner_path(directory).filter(|rest| !rest.as_os_str().is_empty());
            mount.covered.extend(inside.map(Path::to_owned));
        }
    }

    /// Whether a sandbox can reach any of a `directory` that was [covered](Self::cover).
    pub fn exposes(&self, directory: &Path, namespaces: bool) -> bool {
        self.mounts.iter().any(|mount| {
            mount.path.starts_with(directory) || (!namespaces && mount.holds(directory))
        })
    }

    /// Fails if Landlock alone would leave a read-only mount writable. Its rules only ever add
    /// rights on the way down a tree.
    pub fn check_without_namespaces(&self) -> Result<(), Error> {
        for outer in self.mounts.iter().filter(|mount| mount.writable) {
            for inner in self.mounts.iter().filter(|mount| !mount.writable) {
                // Where the guest sees it through `outer` too, the policy itself lets it be written.
                let Some(rest) = outer.inner_path(&inner.path) else { continue };
                if outer.covered.iter().any(|covered| rest.starts_with(covered)) {
                    let (inner, outer) = (inner.path.clone(), outer.path.clone());
                    return Err(Error::ReadOnlyInWritable { inner, outer });
                }
            }
        }
        Ok(())
    }
}

impl HostMount {
    fn holds(&self, path: &Path) -> bool {
        self.inner_path(path).is_some()
    }

    fn inner_path<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        beneath(path.as_os_str().as_bytes(), self.path.as_os_str().as_bytes()).map(as_path)
    }
}

/// If this fails, so will the first mount that is too many.
fn allow_more_descriptors() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Opens `path` as `O_PATH`. A policy's paths hold no links, so one that appears is an error.
pub fn locate(path: impl Arg) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    path.into_with_c_str(|path| {
        match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            // systemd takes the call from every service that has `DynamicUser=`.
            Err(Errno::NOSYS) => locate_by_steps(path.to_bytes()),
            outcome => outcome,
        }
    })
}

/// It allocates nothing, since a new process calls it in its parent's memory.
fn locate_by_steps(path: &[u8]) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC | OFlags::NOFOLLOW;
    let start =
        openat(CWD, if path.starts_with(b"/") { c"/" } else { c"." }, flags, Mode::empty())?;
    let mut names = path.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
    names.try_fold(start, |directory, name| {
        if name.len() > NAME_MAX {
            return Err(Errno::NAMETOOLONG);
        }
        let next = openat(directory, name, flags, Mode::empty())?;
        let is_link = FileType::from_raw_mode(fstat(&next)?.st_mode).is_symlink();
        if is_link { Err(Errno::LOOP) } else { Ok(next) }
    })
}

pub fn is_directory(file: &OwnedFd) -> rustix::io::Result<bool> {
    Ok(FileType::from_raw_mode(fstat(file)?.st_mode).is_dir())
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn going_by_steps_finds_and_refuses_the_same() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        fs::write(top.join("file"), "").unwrap();
        symlink(".", top.join("link")).unwrap();
        let inode = |found: OwnedFd| fstat(found).unwrap().st_ino;
        for name in [".", "file", "file/x", "link", "link/file", "absent", &"x".repeat(256)] {
            let path = top.join(name);
            let by_steps = locate_by_steps(path.as_os_str().as_bytes());
            assert_eq!(by_steps.map(inode), locate(path).map(inode), "{name}");
        }
    }
}

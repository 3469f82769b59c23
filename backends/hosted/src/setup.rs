//! The host descriptors that a kernel starts with: the roots of its mounts, and its standard
//! streams.

use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libos_base::abi::fs::OpenFlags;
use libos_base::pal::{HostRoot, Stdio};
use libos_base::policy::Policy;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, fcntl_getfl, openat2};
use rustix::io::Errno;

use crate::pal::{FLAGS, own};

/// A host path of a policy that could not be opened.
#[derive(Debug, thiserror::Error)]
#[error("cannot show {path:?} to the guest: {source}")]
pub struct RootError {
    pub path: PathBuf,
    pub source: io::Error,
}

/// Opens the host side of each mount. This [installs](crate::install) the PAL, which closes them.
pub fn open_roots(policy: &Policy) -> Result<Vec<HostRoot>, RootError> {
    crate::install();
    let paths = policy.mounts.iter().flat_map(|mount| mount.source.host_paths());
    paths
        .map(|(path, _)| Path::new(OsStr::from_bytes(path)))
        .map(|path| {
            root(path).map_err(|error| RootError { path: path.into(), source: error.into() })
        })
        .collect()
}

fn root(path: &Path) -> Result<HostRoot, Errno> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    // A policy's paths hold no links, so one that appears is an error.
    let open = |path| openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(own);
    match (open(path), path.parent().zip(path.file_name())) {
        (Err(Errno::NOTDIR), Some((holder, name))) => {
            Ok(HostRoot { directory: open(holder)?, file: Some(name.as_bytes().into()) })
        }
        (opened, _) => Ok(HostRoot { directory: opened?, file: None }),
    }
}

/// Copies of this process's descriptors 0 to 2.
pub fn standard_streams() -> [Option<Stdio>; 3] {
    [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()]
        .map(|own| stream(own.try_clone_to_owned().ok()?).ok())
}

/// `file` as a standard stream. This [installs](crate::install) the PAL, which closes it.
pub fn stream(file: OwnedFd) -> io::Result<Stdio> {
    crate::install();
    let host = fcntl_getfl(&file)?;
    let shown = FLAGS.iter().filter(|(_, flag)| host.contains(*flag));
    let flags = shown.fold(OpenFlags::empty(), |flags, (flag, _)| flags | *flag);
    Ok(Stdio { handle: own(file), flags })
}

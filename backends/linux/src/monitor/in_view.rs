//! Whether a descriptor from the sandbox stands for something in its view, or in a writable mount.
//!
//! Holding a descriptor proves nothing: Landlock lets a sandbox open any path with `O_PATH`, and
//! its standard streams and compiled code come from outside its view.

use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use rustix::fs::{AtFlags, Mode, OFlags, StatxFlags, open, readlinkat_raw, statx};
use rustix::path::DecInt;

use crate::view::View;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    Read,
    Write,
}

impl Access {
    pub fn of(is_writable: bool) -> Self {
        if is_writable { Self::Write } else { Self::Read }
    }
}

pub enum InView {
    /// With namespaces: the IDs of the sandbox's mounts, read through its pidfd when first needed.
    ByMount(OwnedFd, OnceLock<Vec<(u64, Access)>>),
    /// Without: the host's own name for an open file tells where it is, or was when it was
    /// unlinked. A sandbox cannot move or link a file in from outside. The directory is
    /// `/proc/self/fd`.
    ByPath(View, OnceLock<Option<OwnedFd>>),
}

impl InView {
    pub fn new(view: View, pidfd: OwnedFd, namespaces: bool) -> Self {
        if namespaces {
            Self::ByMount(pidfd, OnceLock::new())
        } else {
            Self::ByPath(view, OnceLock::new())
        }
    }

    pub fn allows(&self, file: impl AsFd, wanted: Access) -> bool {
        match self {
            Self::ByMount(pidfd, mounts) => {
                let mounts = mounts.get_or_init(|| mounts_of(pidfd).unwrap_or_default());
                statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).is_ok_and(|status| {
                    mounts.iter().any(|&(id, access)| id == status.stx_mnt_id && access >= wanted)
                })
            }
            Self::ByPath(view, descriptors) => {
                let descriptors = descriptors.get_or_init(|| {
                    open(c"/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()
                });
                let Some(descriptors) = descriptors else { return false };
                let [mut room, mut other] = [[MaybeUninit::uninit(); libc::PATH_MAX as usize]; 2];
                let Some(path) = name_of(descriptors, &file, &mut room) else { return false };
                // A mount may have been moved since the sandbox started, but most likely has not.
                let mounts = view.mounts.iter().filter(|it| Access::of(it.writable) >= wanted);
                let likely = mounts.clone().filter(|mount| path.starts_with(&mount.path));
                likely.chain(mounts).any(|mount| {
                    name_of(descriptors, &mount.handle, &mut other)
                        .is_some_and(|root| path.starts_with(root))
                })
            }
        }
    }
}

fn name_of<'a>(
    descriptors: &OwnedFd,
    file: impl AsFd,
    room: &'a mut [MaybeUninit<u8>],
) -> Option<&'a Path> {
    let (name, _) = readlinkat_raw(descriptors, DecInt::from_fd(file), room).ok()?;
    Some(OsStr::from_bytes(name).as_ref())
}

fn mounts_of(pidfd: &OwnedFd) -> Option<Vec<(u64, Access)>> {
    // `/proc` may belong to another PID namespace than ours, so let it say what it calls the process.
    let pidfd = pidfd.as_raw_fd();
    let description = fs::read_to_string(format!("/proc/self/fdinfo/{pidfd}")).ok()?;
    let pid = description.lines().find_map(|line| line.strip_prefix("Pid:"))?.trim();
    let table = fs::read(format!("/proc/{pid}/mountinfo")).ok()?;

    let describe = |line: &str| {
        let mut fields = line.split(' ');
        let (id, options) = (fields.next()?, fields.nth(4)?);
        Some((id.parse().ok()?, Access::of(options.starts_with("rw"))))
    };
    Some(String::from_utf8_lossy(&table).lines().filter_map(describe).collect())
}

//! Whether a descriptor from the sandbox stands for something in its view, or in a writable mount.
//!
//! Holding a descriptor proves nothing: Landlock lets a sandbox open any path with `O_PATH`, and
//! its standard streams and compiled code come from outside its view.

use std::cell::OnceCell;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use host_os::metadata::proc_path;
use rustix::fs::{AtFlags, StatxFlags, statx};

use crate::launch::Process;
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
    /// With namespaces: the IDs of the sandbox's mounts, read when first needed.
    ByMount(OnceCell<Vec<(u64, Access)>>),
    /// Without: the host's own name for an open file tells where it is, or was when it was
    /// unlinked. A sandbox cannot move or link a file in from outside.
    ByPath(View),
}

impl InView {
    pub fn new(view: View, namespaces: bool) -> Self {
        if namespaces { Self::ByMount(OnceCell::new()) } else { Self::ByPath(view) }
    }

    pub fn allows(&self, sandbox: &Process, file: impl AsFd, wanted: Access) -> bool {
        match self {
            Self::ByMount(mounts) => {
                let mounts = mounts.get_or_init(|| mounts_of(sandbox).unwrap_or_default());
                statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).is_ok_and(|status| {
                    mounts.iter().any(|&(id, access)| id == status.stx_mnt_id && access >= wanted)
                })
            }
            Self::ByPath(view) => fs::read_link(proc_path(file)).is_ok_and(|path| {
                // A mount may have been moved since the sandbox started.
                let mounts = view.mounts.iter().filter(|it| Access::of(it.writable) >= wanted);
                let mut roots =
                    mounts.filter_map(|mount| fs::read_link(proc_path(&mount.handle)).ok());
                roots.any(|root| path.starts_with(root))
            }),
        }
    }
}

fn mounts_of(sandbox: &Process) -> Option<Vec<(u64, Access)>> {
    // `/proc` may belong to another PID namespace than ours, so let it say what it calls the process.
    let pidfd = sandbox.as_fd().as_raw_fd();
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

//! What this host offers.

use std::io;
use std::path::PathBuf;

use crate::filter::PR_SET_SYSCALL_USER_DISPATCH;
use crate::settings::namespaces_wanted;
use crate::{Error, cgroup, launch};

/// The mechanisms that Clathra uses, and whether this user can use them here.
#[derive(Debug)]
pub struct HostFeatures {
    pub seccomp: bool,
    pub syscall_user_dispatch: bool,
    /// Landlock's ABI version, or 0 without Landlock.
    pub landlock_abi: u32,
    pub namespaces: Namespaces,
    /// The delegated cgroup with which the host enforces limits.
    pub cgroup: io::Result<Option<PathBuf>>,
    pub fsgsbase: bool,
}

/// Whether a sandbox gets user, mount and PID namespaces.
#[derive(Debug)]
pub enum Namespaces {
    Available,
    /// By [`NAMESPACES_VARIABLE`](crate::NAMESPACES_VARIABLE).
    SwitchedOff,
    Refused(io::Error),
}

/// Asks the host.
pub fn probe() -> HostFeatures {
    const HWCAP2_FSGSBASE: u64 = 1 << 1;
    HostFeatures {
        // SAFETY: the call takes no pointer and changes nothing.
        seccomp: unsafe { libc::prctl(libc::PR_GET_SECCOMP) } >= 0,
        // SAFETY: this switches off what is already off.
        syscall_user_dispatch: unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 0, 0, 0, 0) }
            == 0,
        landlock_abi: launch::landlock_abi(),
        namespaces: match namespaces_wanted() {
            Ok(true) => launch::try_namespaces()
                .map_or_else(Namespaces::Refused, |()| Namespaces::Available),
            Ok(false) => Namespaces::SwitchedOff,
            Err(value) => Namespaces::Refused(io::Error::other(Error::NamespacesSetting(value))),
        },
        cgroup: cgroup::delegated_cgroup(),
        // SAFETY: the call only reads this process's auxiliary vector.
        fsgsbase: unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0,
    }
}

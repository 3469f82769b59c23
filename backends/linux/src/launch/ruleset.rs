//! The `landlock(7)` ruleset: the policy's host mounts, and nothing else that Landlock can refuse.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::{io, ptr};

use host_os::checked;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};

use crate::view::{HostMount, View};

/// Later versions control only calls that the seccomp filter refuses.
const NEWEST_USED: u32 = 6;

/// Before this version no file can move to another directory, so only namespaces are used.
const OLDEST_USED: u32 = 2;

/// Nothing needs `Execute`: the kernel maps a program, and the host never executes one.
const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});

/// The monitor makes FIFOs and sockets, but moving one takes the right to make it.
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | RemoveDir | RemoveFile | Refer
        | MakeDir | MakeReg | MakeSym | MakeFifo | MakeSock
});

/// Landlock's ABI version, or 0 without Landlock.
pub fn landlock_abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call takes no attributes, and only returns a number.
    let abi =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, ptr::null::<u8>(), 0, VERSION) };
    abi.try_into().unwrap_or(0)
}

/// `None` if the host has no Landlock to use.
pub fn build(view: &View, abi: u32) -> io::Result<Option<OwnedFd>> {
    if abi < OLDEST_USED {
        return Ok(None);
    }
    let ruleset = rules(view, ABI::from(abi.min(NEWEST_USED) as i32)).map_err(io::Error::other)?;
    ruleset.ok_or(io::ErrorKind::Unsupported.into()).map(Some)
}

fn rules(view: &View, abi: ABI) -> Result<Option<OwnedFd>, RulesetError> {
    let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi))?;
    if abi >= ABI::V4 {
        ruleset = ruleset.handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?;
    }
    if abi >= ABI::V6 {
        ruleset = ruleset.scope(Scope::Signal | Scope::AbstractUnixSocket)?;
    }
    let mut ruleset = ruleset.create()?;
    for mount in &view.mounts {
        ruleset = ruleset.add_rule(PathBeneath::new(&mount.handle, rights(mount, abi)))?;
    }
    Ok(ruleset.into())
}

fn rights(mount: &HostMount, abi: ABI) -> BitFlags<AccessFs> {
    let granted = if mount.writable { READ | WRITE } else { READ };
    granted & if mount.is_directory { AccessFs::from_all(abi) } else { AccessFs::from_file(abi) }
}

/// Confines the calling process.
pub fn enforce(ruleset: BorrowedFd<'_>) -> rustix::io::Result<()> {
    // SAFETY: the call takes no pointer.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
}

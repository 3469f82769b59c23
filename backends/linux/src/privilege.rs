//! IDs and `capabilities(7)`: acting for a sandbox with no more privilege than it has, even when
//! the caller is root.

use libos_base::policy::User;
use libos_base::policy::container::Role;
use rustix::fs::{Gid, Uid};
use rustix::io::Result;
use rustix::thread::{self, CapabilitySet, CapabilitySets, capabilities, set_capabilities};

/// What the host lets a container do, whatever becomes of its kernel: as much as it would let the
/// first process.
pub struct Rights {
    pub user: User,
    /// `None` where the host lets nobody change them.
    groups: Option<Vec<Gid>>,
    /// Those that the monitor uses on the container's behalf.
    pub capabilities: CapabilitySet,
}

impl Rights {
    /// All that the calls of a picoprocess have a use for.
    const IN_SANDBOX: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::FOWNER);

    pub fn of(role: &Role) -> Self {
        let over_files = Self::IN_SANDBOX | CapabilitySet::CHOWN;
        let mut held = CapabilitySet::from_bits_retain(role.permitted());
        // The host never learns that a guest has become another user, so it must allow for them
        // all.
        if held.contains(CapabilitySet::SETUID) {
            held |= over_files;
        }
        let useful = over_files | CapabilitySet::FSETID | CapabilitySet::NET_BIND_SERVICE;
        let own = capabilities(None).map_or(CapabilitySet::empty(), |own| own.permitted);
        let are_fixed = std::fs::read("/proc/self/setgroups").is_ok_and(|it| it == b"deny\n");
        let groups = role.groups.iter().copied().map(Gid::from_raw_unchecked);
        Self {
            user: role.user,
            groups: (!are_fixed).then(|| groups.collect()),
            capabilities: held & useful & own,
        }
    }

    pub fn in_sandbox(&self) -> CapabilitySet {
        self.capabilities & Self::IN_SANDBOX
    }

    /// Gives the calling thread these IDs, and for good just the `kept` capabilities. It does not
    /// allocate. It clears the signal for a parent's death.
    pub fn assume(&self, kept: CapabilitySet) -> Result<()> {
        let uid = Uid::from_raw_unchecked(self.user.uid);
        let gid = Gid::from_raw_unchecked(self.user.gid);
        thread::set_keep_capabilities(true)?;
        self.groups.as_deref().map_or(Ok(()), thread::set_thread_groups)?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
        set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: kept },
        )?;
        kept.iter().try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?;
        thread::set_no_new_privs(true)
    }
}

/// Runs `act` with none of this thread's capabilities in effect.
pub fn unprivileged<T>(act: impl FnOnce() -> Result<T>) -> Result<T> {
    with_only(CapabilitySet::empty(), act)
}

/// Runs `act` with no capabilities in effect beyond `allowed`.
pub fn with_only<T>(allowed: CapabilitySet, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let held = capabilities(None)?;
    if allowed.contains(held.effective) {
        return act();
    }
    set_capabilities(None, CapabilitySets { effective: held.effective & allowed, ..held })?;
    let result = act();
    set_capabilities(None, held)?;
    result
}

/// Gives up the calling thread's capabilities, but for `allowed`.
pub fn keep_only(allowed: CapabilitySet) -> Result<()> {
    let held = capabilities(None)?;
    let [effective, permitted] = [held.effective, held.permitted].map(|set| set & allowed);
    set_capabilities(None, CapabilitySets { effective, permitted, ..held })
}

/// Gives up all capabilities. Under `no_new_privs`, not even root's `execve` brings them back.
pub fn drop_capabilities() -> Result<()> {
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    rustix::thread::set_no_new_privs(true)
}

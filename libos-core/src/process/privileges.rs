//! Linux's rules for changing credentials: see `credentials(7)` and `capabilities(7)`.

use core::sync::atomic::Ordering::Relaxed;

use super::{Capability, Credentials, Ids, SecureBits, Task};
use crate::abi::{Errno, Result};

/// The capabilities that come and go with a file system user ID of 0.
const OVER_FILES: Capability = Capability::CHOWN
    .union(Capability::DAC_OVERRIDE)
    .union(Capability::DAC_READ_SEARCH)
    .union(Capability::FOWNER)
    .union(Capability::FSETID)
    .union(Capability::LINUX_IMMUTABLE)
    .union(Capability::MAC_OVERRIDE)
    .union(Capability::MKNOD);

/// What a call asks of a thread's user IDs, or of its group IDs. `None` leaves an ID as it is.
#[derive(Clone, Copy)]
pub enum IdChange {
    /// `setuid`
    All(u32),
    /// `setreuid`
    Two { real: Option<u32>, effective: Option<u32> },
    /// `setresuid`
    Three { real: Option<u32>, effective: Option<u32>, saved: Option<u32> },
    /// `setfsuid`
    FileSystem(u32),
}

impl Ids {
    fn holds(self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }

    fn changed(self, change: IdChange, privileged: bool) -> Result<Self> {
        let choose = |new: Option<u32>, old: u32, allowed: &[u32]| match new {
            Some(id) if !privileged && !allowed.contains(&id) => Err(Errno::PERM),
            _ => Ok(new.unwrap_or(old)),
        };
        let held = [self.real, self.effective, self.saved];
        let (real, effective, saved) = match change {
            IdChange::All(id) if privileged => (id, id, id),
            IdChange::All(id) => {
                (self.real, choose(Some(id), id, &[self.real, self.saved])?, self.saved)
            }
            IdChange::Two { real, effective } => {
                let new_real = choose(real, self.real, &[self.real, self.effective])?;
                let new_effective = choose(effective, self.effective, &held)?;
                let saves = real.is_some() || effective.is_some_and(|id| id != self.real);
                (new_real, new_effective, if saves { new_effective } else { self.saved })
            }
            IdChange::Three { real, effective, saved } => (
                choose(real, self.real, &held)?,
                choose(effective, self.effective, &held)?,
                choose(saved, self.saved, &held)?,
            ),
            IdChange::FileSystem(id) if privileged || self.holds(id) || id == self.fs => {
                return Ok(Self { fs: id, ..self });
            }
            IdChange::FileSystem(_) => return Err(Errno::PERM),
        };
        Ok(Self { real, effective, saved, fs: effective })
    }
}

impl Credentials {
    /// Refuses a thread that lacks `capability`.
    pub fn require(&self, capability: Capability) -> Result {
        if self.has(capability) { Ok(()) } else { Err(Errno::PERM) }
    }

    pub fn change_group_ids(&mut self, change: IdChange) -> Result {
        self.gid = self.gid.changed(change, self.has(Capability::SETGID))?;
        Ok(())
    }

    /// Changes the user IDs, and with them the capabilities that root has.
    pub fn change_user_ids(&mut self, change: IdChange) -> Result {
        let (old, new) = (self.uid, self.uid.changed(change, self.has(Capability::SETUID))?);
        self.uid = new;
        if self.secure_bits.contains(SecureBits::NO_SETUID_FIXUP) {
            return Ok(());
        }
        if old.holds(0) && !new.holds(0) {
            self.ambient = Capability::empty();
            if !self.secure_bits.contains(SecureBits::KEEP_CAPS) {
                (self.permitted, self.effective) = (Capability::empty(), Capability::empty());
            }
        }
        let (was_root, is_root, affected) = match change {
            IdChange::FileSystem(_) => (old.fs == 0, new.fs == 0, OVER_FILES),
            _ => (old.effective == 0, new.effective == 0, Capability::all()),
        };
        match (was_root, is_root) {
            (true, false) => self.effective -= affected,
            (false, true) => self.effective |= self.permitted & affected,
            _ => {}
        }
        Ok(())
    }

    /// `capset(2)`
    pub fn set_capabilities(
        &mut self,
        [effective, permitted, inheritable]: [Capability; 3],
    ) -> Result {
        let grantable =
            if self.has(Capability::SETPCAP) { Capability::all() } else { self.permitted };
        if !(self.inheritable | grantable & self.bounding).contains(inheritable)
            || !self.permitted.contains(permitted)
            || !permitted.contains(effective)
        {
            return Err(Errno::PERM);
        }
        (self.effective, self.permitted, self.inheritable) = (effective, permitted, inheritable);
        self.ambient &= permitted & inheritable;
        Ok(())
    }

    pub fn raise_ambient(&mut self, capability: Capability) -> Result {
        if !(self.permitted & self.inheritable).contains(capability)
            || self.secure_bits.contains(SecureBits::NO_CAP_AMBIENT_RAISE)
        {
            return Err(Errno::PERM);
        }
        self.ambient |= capability;
        Ok(())
    }

    /// Replaces the secure bits, unless that changes a lock or what one guards.
    pub fn set_secure_bits(&mut self, new: SecureBits) -> Result {
        let locks = (self.secure_bits & SecureBits::LOCKS).bits();
        let frozen = SecureBits::from_bits_retain(locks | locks >> 1);
        if (self.secure_bits ^ new).intersects(frozen) || !SecureBits::all().contains(new) {
            return Err(Errno::PERM);
        }
        self.secure_bits = new;
        Ok(())
    }
}

impl Task {
    /// Changes the thread's credentials, wholly or not at all.
    pub fn change_credentials(&self, change: impl FnOnce(&mut Credentials) -> Result) -> Result {
        let old = self.credentials();
        let mut new = Credentials::clone(&old);
        change(&mut new)?;
        let acting = |who: &Credentials| [who.uid, who.gid].map(|ids| (ids.effective, ids.fs));
        if acting(&new) != acting(&old) {
            self.process.dumpable.store(false, Relaxed);
            self.process.family.lock().parent_death_signal = None;
        }
        self.set_credentials(new);
        Ok(())
    }
}

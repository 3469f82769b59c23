//! Which namespaces a sandbox has, and who it is in them.

use std::{fs, io};

use host_os::caller;
use libos_base::policy::User;

use crate::privilege::Rights;

#[derive(Clone, Copy)]
pub enum Isolation<'a> {
    /// No namespaces.
    LandlockOnly,
    /// User, mount and PID namespaces.
    UserNamespace(IdMap),
    /// Mount and PID namespaces, for a container that root has made. It becomes the user of these.
    HostUser(&'a Rights),
}

impl Isolation<'_> {
    pub fn has_namespaces(self) -> bool {
        !matches!(self, Self::LandlockOnly)
    }

    pub fn id_map(self) -> Option<IdMap> {
        match self {
            Self::UserNamespace(id_map) => Some(id_map),
            Self::LandlockOnly | Self::HostUser(_) => None,
        }
    }

    /// The IDs that the sandbox sees as its own.
    pub(super) fn user(self) -> User {
        match self {
            Self::LandlockOnly => caller(),
            Self::UserNamespace(id_map) => id_map.inside,
            Self::HostUser(rights) => rights.user,
        }
    }
}

/// A user namespace's `uid_map` and `gid_map`, which have one entry each.
#[derive(Clone, Copy, Debug)]
pub struct IdMap {
    pub outside: User,
    /// The same, unless that could be mistaken for `overflow`.
    pub inside: User,
    /// What all others appear as.
    pub overflow: User,
}

impl IdMap {
    pub(super) fn of_caller() -> io::Result<Self> {
        let setting = |path| fs::read_to_string(path)?.trim().parse().map_err(io::Error::other);
        let overflow = User {
            uid: setting("/proc/sys/kernel/overflowuid")?,
            gid: setting("/proc/sys/kernel/overflowgid")?,
        };
        let outside = caller();
        let distinct = |id: u32, overflow| if id == overflow { id ^ 1 } else { id };
        let inside = User {
            uid: distinct(outside.uid, overflow.uid),
            gid: distinct(outside.gid, overflow.gid),
        };
        Ok(Self { outside, inside, overflow })
    }
}

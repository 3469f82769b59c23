//! A thread's credentials, like Linux's `struct cred`. These IDs are emulated faithfully, but are
//! no security boundary.

use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use crate::abi::fs::{Access, FileKind, Metadata};
use crate::abi::{Errno, Result};
use crate::policy::User;
use crate::policy::container::Capabilities;

/// The four user IDs of a thread, or its four group IDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub fs: u32,
}

impl Ids {
    pub const fn all(id: u32) -> Self {
        Self { real: id, effective: id, saved: id, fs: id }
    }
}

bitflags::bitflags! {
    /// A set of `CAP_*`. Those that the kernel never asks about have no name here.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capability: u64 {
        const CHOWN = 1 << linux::CAP_CHOWN;
        const DAC_OVERRIDE = 1 << linux::CAP_DAC_OVERRIDE;
        const DAC_READ_SEARCH = 1 << linux::CAP_DAC_READ_SEARCH;
        const FOWNER = 1 << linux::CAP_FOWNER;
        const FSETID = 1 << linux::CAP_FSETID;
        const KILL = 1 << linux::CAP_KILL;
        const SETGID = 1 << linux::CAP_SETGID;
        const SETUID = 1 << linux::CAP_SETUID;
        const SETPCAP = 1 << linux::CAP_SETPCAP;
        const LINUX_IMMUTABLE = 1 << linux::CAP_LINUX_IMMUTABLE;
        const NET_BIND_SERVICE = 1 << linux::CAP_NET_BIND_SERVICE;
        const NET_ADMIN = 1 << linux::CAP_NET_ADMIN;
        const IPC_LOCK = 1 << linux::CAP_IPC_LOCK;
        const IPC_OWNER = 1 << linux::CAP_IPC_OWNER;
        const SYS_CHROOT = 1 << linux::CAP_SYS_CHROOT;
        const SYS_PTRACE = 1 << linux::CAP_SYS_PTRACE;
        const SYS_ADMIN = 1 << linux::CAP_SYS_ADMIN;
        const SYS_NICE = 1 << linux::CAP_SYS_NICE;
        const SYS_RESOURCE = 1 << linux::CAP_SYS_RESOURCE;
        const LEASE = 1 << linux::CAP_LEASE;
        const MKNOD = 1 << linux::CAP_MKNOD;
        const MAC_OVERRIDE = 1 << linux::CAP_MAC_OVERRIDE;
        const _ = (1 << (linux::CAP_LAST_CAP + 1)) - 1;
    }

    /// `SECBIT_*`. The bit above each one locks it.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct SecureBits: u64 {
        const NOROOT = 1;
        const NO_SETUID_FIXUP = 1 << 2;
        const KEEP_CAPS = 1 << 4;
        const KEEP_CAPS_LOCKED = 1 << 5;
        const NO_CAP_AMBIENT_RAISE = 1 << 6;
        const LOCKS = 0b1010_1010;
    }
}

/// Linux's `struct cred`.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub uid: Ids,
    pub gid: Ids,
    pub groups: Vec<u32>,
    pub effective: Capability,
    pub permitted: Capability,
    pub inheritable: Capability,
    pub bounding: Capability,
    pub ambient: Capability,
    pub secure_bits: SecureBits,
    pub no_new_privileges: bool,
}

impl Credentials {
    pub fn of(User { uid, gid }: User) -> Self {
        let capabilities = if uid == 0 { Capability::all() } else { Capability::empty() };
        Self {
            uid: Ids::all(uid),
            gid: Ids::all(gid),
            groups: Vec::new(),
            effective: capabilities,
            permitted: capabilities,
            inheritable: Capability::empty(),
            bounding: Capability::all(),
            ambient: Capability::empty(),
            secure_bits: SecureBits::empty(),
            no_new_privileges: false,
        }
    }

    /// The credentials that a new program starts with. No file grants any: all mounts are `nosuid`.
    pub fn after_exec(&self) -> Self {
        let settle = |ids: Ids| Ids { saved: ids.effective, fs: ids.effective, ..ids };
        let is_root = |uid| uid == 0 && !self.secure_bits.contains(SecureBits::NOROOT);
        let sets = Capabilities {
            permitted: self.permitted.bits(),
            inheritable: self.inheritable.bits(),
            bounding: self.bounding.bits(),
            ambient: self.ambient.bits(),
        };
        let as_root = is_root(self.uid.real) || is_root(self.uid.effective);
        let permitted = Capability::from_bits_retain(
            sets.permitted_after_exec(as_root, self.no_new_privileges),
        );
        Self {
            uid: settle(self.uid),
            gid: settle(self.gid),
            permitted,
            effective: if is_root(self.uid.effective) { permitted } else { self.ambient },
            secure_bits: self.secure_bits - SecureBits::KEEP_CAPS,
            ..self.clone()
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.effective.contains(capability)
    }

    pub fn in_group(&self, gid: u32) -> bool {
        self.gid.fs == gid || self.groups.contains(&gid)
    }

    /// Whether the thread may act as the owner of `file`.
    pub fn owns(&self, file: &Metadata) -> bool {
        self.uid.fs == file.uid || self.has(Capability::FOWNER)
    }

    /// Judges `access` by the permission bits of `file`.
    pub fn permit(&self, file: &Metadata, access: Access) -> Result {
        let shift = match () {
            () if self.uid.fs == file.uid => 6,
            () if self.in_group(file.gid) => 3,
            () => 0,
        };
        let mut granted = Access::from_bits_truncate(file.mode >> shift);
        let is_directory = file.kind == FileKind::Directory;
        if self.has(Capability::DAC_READ_SEARCH) {
            granted |= if is_directory { Access::READ | Access::EXECUTE } else { Access::READ };
        }
        if self.has(Capability::DAC_OVERRIDE) {
            let executable = is_directory || file.mode & 0o111 != 0;
            granted |= if executable { Access::all() } else { Access::READ | Access::WRITE };
        }
        if granted.contains(access) { Ok(()) } else { Err(Errno::ACCES) }
    }

    /// Whether the thread may send a signal to one with the credentials `target`.
    pub fn may_signal(&self, target: &Self) -> bool {
        let mine = [self.uid.real, self.uid.effective];
        mine.contains(&target.uid.real)
            || mine.contains(&target.uid.saved)
            || self.has(Capability::KILL)
    }
}

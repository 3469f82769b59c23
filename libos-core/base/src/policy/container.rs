//! What a container has beyond any other sandbox: processes whose rights are spelt out, and that
//! its supervisor starts.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Program, ResourceLimit, User};

/// Its first process is made ready, and then waits for
/// [`Command::Begin`](crate::pal::Command::Begin).
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Container {
    pub host_name: Vec<u8>,
    pub domain_name: Vec<u8>,
    /// That of the first process.
    pub role: Role,
    /// Present if the host knows the sandbox by the IDs of `role`: the capabilities that it has
    /// there. Host files then show their true owners, and can be given to others.
    pub host_capabilities: Option<u64>,
}

/// A further process. As for a container's first, a program's bare name is looked for on its
/// `PATH`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub program: Program,
    pub role: Role,
}

/// Who a process is and what it may do, just before it runs its program.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Role {
    pub user: User,
    pub groups: Vec<u32>,
    pub capabilities: Capabilities,
    pub no_new_privileges: bool,
    pub limits: Vec<ResourceLimit>,
    pub umask: u32,
    /// A seccomp program, as `struct sock_filter`s.
    pub filter: Option<Vec<u8>>,
}

/// Sets of `CAP_*`. The effective one follows from these when a program starts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Capabilities {
    pub permitted: u64,
    pub inheritable: u64,
    pub bounding: u64,
    pub ambient: u64,
}

impl Role {
    /// The capabilities that its program starts with, as `CAP_*` bits.
    pub fn permitted(&self) -> u64 {
        self.capabilities.permitted_after_exec(self.user.uid == 0, self.no_new_privileges)
    }
}

impl Capabilities {
    /// The permitted set after `execve` of a file that grants none, by `capabilities(7)`.
    pub fn permitted_after_exec(self, as_root: bool, no_new_privileges: bool) -> u64 {
        let ambient = self.ambient & self.permitted & self.inheritable;
        let permitted = if as_root { ambient | self.bounding | self.inheritable } else { ambient };
        if no_new_privileges { permitted & self.permitted } else { permitted }
    }
}

//! The whole policy, and the rest of what a kernel is told at its start.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;

use linux_raw_sys::general::{_STK_LIM, RLIMIT_STACK};
use serde::{Deserialize, Serialize};

use super::activation::Inherited;
use super::domain::Domains;
use super::network::Network;
use super::{
    Limits, Mount, Preopen, Program, ReadOnlyNames, ResourceLimit, Service, Source, User, beneath,
};

/// What a sandbox is called, until a guest renames it.
pub const HOST_NAME: &str = "clathra";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// The guest's whole view, over an empty read-only root. A mount comes after any that it is in.
    pub mounts: Vec<Mount>,
    pub read_only_names: Vec<ReadOnlyNames>,
    /// The directories that a WASI guest starts with, in order. One that cannot be opened is left
    /// out.
    pub preopens: Vec<Preopen>,
    /// The IDs that the first process has.
    pub user: User,
    pub network: Network,
    pub limits: Limits,
    pub domains: Domains,
}

impl Policy {
    pub fn has_vault(&self) -> bool {
        self.mounts.iter().any(|mount| matches!(mount.source, Source::Encrypted { .. }))
    }

    /// The innermost mount that holds the guest path `path`, and the rest of the path inside it.
    pub fn mount_of<'a>(&self, path: &'a [u8]) -> Option<(&Mount, &'a [u8])> {
        self.mounts.iter().rev().find_map(|mount| Some((mount, beneath(path, &mount.path)?)))
    }
}

/// All that the kernel is told at its start, but for handles.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Config {
    pub policy: Policy,
    pub program: Program,
    /// With this, the program must be a `wasi:http` component.
    pub service: Option<Service>,
    /// With this, the program must be a wasm module, and this export is called in place of `_start`.
    pub invoke: Option<String>,
    /// The command that starts the wasm engine, from mounts under [`crate::engine::TREE`].
    /// Without one, wasm files cannot be run.
    pub engine: Vec<Vec<u8>>,
    pub umask: u32,
    /// Those of the first process that are not the kernel's defaults.
    pub resource_limits: Vec<ResourceLimit>,
    pub trace: bool,
    pub explain: bool,
    /// Without `explain`, still report the first [serious](super::Refusal::is_serious) refusals.
    pub explain_serious: bool,
    /// Report each [`Usage`](super::Usage).
    pub learn: bool,
    /// The sandbox has these sockets whatever its rules. They grant nothing else at their
    /// addresses.
    pub inherited: Vec<Inherited>,
}

impl Config {
    /// The first process's `RLIMIT_STACK`.
    pub fn stack_limit(&self) -> u64 {
        let own = self.resource_limits.iter().rfind(|limit| limit.resource == RLIMIT_STACK);
        own.map_or(_STK_LIM.into(), |limit| limit.soft)
    }

    /// Where to listen on behalf of a guest that cannot make a socket.
    pub fn listeners(&self) -> Vec<SocketAddr> {
        let mut listeners = Vec::new();
        for address in Inherited::listeners(&self.inherited).chain(self.policy.network.listeners())
        {
            if !listeners.contains(&address) {
                listeners.push(address);
            }
        }
        listeners
    }
}

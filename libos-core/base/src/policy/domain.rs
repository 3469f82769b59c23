//! Domains: wasm modules that a program calls, each with less than the program has.
//!
//! A domain's files and addresses only narrow the sandbox's. Whatever these rules let through is
//! then an ordinary system call of the calling process, under the rest of the policy.

use alloc::string::String;
use alloc::vec::Vec;
use core::net::SocketAddr;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::beneath;
use super::network::Network;

/// A set of domains fits in a word.
pub const MAX_DOMAINS: usize = 64;
pub const DEFAULT_MEMORY: u64 = 256 << 20;
pub const DEFAULT_DEADLINE: Duration = Duration::from_secs(30);

/// The module under which a guest imports the functions that deal with domains.
pub const IMPORTS: &str = "clathra";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domains {
    /// What every process of the sandbox may call.
    pub program: Grants,
    /// At most [`MAX_DOMAINS`], each with a name of its own.
    pub list: Vec<Domain>,
}

/// One side of the calls between the program and its domains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grants {
    /// The names of the domains that it may enter.
    pub calls: Vec<String>,
    pub waives_fault_isolation: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    pub name: String,
    /// A guest path.
    pub module: Vec<u8>,
    /// The bytes of memories and tables that one instance may have.
    pub memory: u64,
    /// How long one call may take.
    pub deadline: Duration,
    /// None that is read-only lies in a writable one.
    pub directories: Vec<Directory>,
    /// No rule has a host name.
    pub network: Network,
    pub grants: Grants,
}

/// A directory of the sandbox's view, with all that is beneath it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Directory {
    /// Absolute and in normal form.
    pub path: Vec<u8>,
    pub is_writable: bool,
}

impl Domains {
    /// The place of a domain in the list.
    pub fn find(&self, name: &[u8]) -> Option<usize> {
        self.list.iter().position(|domain| domain.name.as_bytes() == name)
    }

    /// Those of the domain `caller`, or else of the program.
    pub fn grants(&self, caller: Option<usize>) -> &Grants {
        caller.map_or(&self.program, |caller| &self.list[caller].grants)
    }

    pub fn allows_call(&self, caller: Option<usize>, callee: usize) -> bool {
        self.grants(caller).calls.contains(&self.list[callee].name)
    }

    /// Whether such a call needs no proxy, which takes the consent of both sides.
    pub fn allows_direct_call(&self, caller: Option<usize>, callee: usize) -> bool {
        self.allows_call(caller, callee)
            && [caller, Some(callee)].iter().all(|&side| self.grants(side).waives_fault_isolation)
    }
}

impl Domain {
    /// The innermost directory that holds the guest path `folder`, and the rest of that path.
    pub fn directory_of<'a>(&self, folder: &'a [u8]) -> Option<(&Directory, &'a [u8])> {
        let holders = self.directories.iter();
        let holders = holders.filter_map(|it| Some((it, beneath(folder, &it.path)?)));
        let climbs = |rest: &[u8]| rest.split(|&byte| byte == b'/').any(|name| name == b"..");
        holders.min_by_key(|(_, rest)| rest.len()).filter(|(_, rest)| !climbs(rest))
    }

    pub fn allows_listen(&self, local: SocketAddr) -> bool {
        self.network.allows_listen(local, |_, _| false)
    }

    pub fn allows_connect(&self, peer: SocketAddr) -> bool {
        self.network.allows_connect(peer, |_, _| false)
    }
}

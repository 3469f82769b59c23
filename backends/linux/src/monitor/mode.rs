//! What a monitor does for one kind of sandbox, and for no other.

use std::os::fd::BorrowedFd;
use std::sync::Arc;

use super::checkpoints::Checkpoints;
use super::child_sandboxes::ChildSandboxes;
use super::control::Control;
use super::enclaves::Enclaves;
use super::filter::Duties;
use crate::cache::{Cache, CacheAccess};
use crate::channel::Channel;

pub enum Mode {
    /// A sandbox that can split. It has no `cache` if there is no engine, or no place for one.
    Movable {
        children: Box<ChildSandboxes>,
        origin: Origin,
        cache: Option<CacheAccess>,
    },
    Container(Control),
    EnclaveHost(Enclaves),
    /// The sandbox in which a wasm module is compiled.
    Compiler,
    #[cfg(any(test, feature = "test-kernel"))]
    TestKernel(Option<CacheAccess>),
}

/// Who started a sandbox that can split.
pub enum Origin {
    /// The caller, who gave it no name.
    Unnamed,
    /// The caller, who gave it a name by which to ask for checkpoints.
    Named(Checkpoints),
    /// Another sandbox. The child reports to it on this channel, and ends when that is shut down.
    Parent(Arc<Channel>),
}

impl Mode {
    /// The cache, if the sandbox may use one.
    pub fn cache(&self) -> Option<&Arc<Cache>> {
        match self {
            Self::Movable { cache, .. } => cache.as_ref()?.usable(),
            #[cfg(any(test, feature = "test-kernel"))]
            Self::TestKernel(cache) => cache.as_ref()?.usable(),
            Self::Container(_) | Self::EnclaveHost(_) | Self::Compiler => None,
        }
    }

    pub fn parent(&self) -> Option<&Channel> {
        match self {
            Self::Movable { origin: Origin::Parent(parent), .. } => Some(parent),
            _ => None,
        }
    }

    /// The sockets on which the caller's other processes send commands.
    pub fn clients(&self) -> Vec<BorrowedFd<'_>> {
        match self {
            Self::Container(control) => control.sources().collect(),
            Self::Movable { origin: Origin::Named(checkpoints), .. } => {
                Vec::from_iter(checkpoints.source())
            }
            _ => Vec::new(),
        }
    }

    /// What the monitor's own filter must allow.
    pub fn duties(&self, resolves_names: bool) -> Duties {
        Duties {
            launches: matches!(self, Self::Movable { .. }) || self.cache().is_some(),
            resolves_names,
            takes_commands: matches!(
                self,
                Self::Container(_) | Self::Movable { origin: Origin::Named(_), .. }
            ),
        }
    }
}

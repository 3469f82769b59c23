//! The kinds of sandbox that the launcher starts.

use std::convert::Infallible;

use clathra_protocol::enclave::WORKERS;
use clathra_protocol::monitor::Arrival;
use libos_base::policy::Limits;
use libos_base::policy::container::Container;

use crate::privilege::Rights;

/// What a new process becomes, once it is confined.
#[derive(Clone, Copy)]
pub enum LaunchMode<'a> {
    /// The launcher's image.
    Image,
    /// A copy of the caller, which has one thread. It calls this with the image's descriptors.
    EnclaveHost(&'a dyn Fn() -> Infallible),
    /// The launcher's image, as a container.
    Container(&'a ContainerConfig),
    /// The launcher's image, which restores a checkpoint.
    Restored(&'a Arrival),
}

/// What the launcher knows of a container.
pub struct ContainerConfig {
    pub container: Container,
    /// With these it gets no user namespace, and becomes their user.
    pub rights: Option<Rights>,
    /// Whether the caller is in a cgroup that enforces the policy's limits.
    pub has_cgroup: bool,
}

impl LaunchMode<'_> {
    /// A guest process in an enclave costs the host a process with all the enclave's workers.
    pub fn host_limits(self, guest: Limits) -> Limits {
        const SPARE_ENCLAVES: u32 = 8;
        let threads =
            |count: u32| count.saturating_add(SPARE_ENCLAVES).saturating_mul(WORKERS as u32);
        match self {
            Self::Container(ContainerConfig { has_cgroup: true, .. }) => Limits::default(),
            Self::Image | Self::Container(_) | Self::Restored(_) => guest,
            Self::EnclaveHost(_) => Limits { processes: guest.processes.map(threads), ..guest },
        }
    }
}

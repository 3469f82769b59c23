//! What the user asked for, by options or in a manifest, before any default is filled in.

use std::collections::HashMap;
use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use libos_base::policy::activation::Inherited;
use libos_base::policy::domain::Domains;
use libos_base::policy::network::Network;
use libos_base::policy::{Limits, Source};
use libos_base::protected::Digest;

use crate::error::Location;
use crate::quantity::EnclaveSize;
use crate::schema::signed::Signed;
use crate::values::{GuestPath, KeyRequest, UserRequest, Variable};

#[derive(Debug, Default)]
pub struct Request {
    pub program: ProgramRequest,
    /// Of two at one guest path, the later counts.
    pub mounts: Vec<MountRequest>,
    pub no_system: bool,
    pub clear_env: bool,
    /// Of two with one name, the later counts.
    pub env: Vec<Variable>,
    pub cwd: Option<(GuestPath, Option<Location>)>,
    pub user: Option<UserRequest>,
    pub network: Network,
    pub limits: Limits,
    /// With this, the program is served.
    pub service: Option<ServiceRequest>,
    pub domains: DomainsRequest,
    pub enclave: EnclaveRequest,
    pub signature: Signature,
    pub pack: PackRequest,
    /// With this, the request is a bundle's.
    pub bundled: Option<Bundled>,
    /// The sockets that a service manager has passed on.
    pub inherited: Vec<Inherited>,
}

#[derive(Debug)]
pub struct Bundled {
    /// The mounts that stand in for the system view, unless the bundle asks for the host's.
    pub system: Option<Vec<(PathBuf, Source)>>,
}

#[derive(Debug, Default)]
pub enum Signature {
    #[default]
    None,
    /// The request is about to be signed, so no default may come from the caller.
    Wanted,
    /// The request is this signed manifest's, and takes no defaults at all.
    Given(Box<Signed>),
}

impl Request {
    pub(crate) fn is_to_be_signed(&self) -> bool {
        matches!(self.signature, Signature::Wanted)
    }

    /// Whether a default may be the caller's own: its IDs, its directory, or one of its variables.
    pub fn follows_caller(&self) -> bool {
        !self.is_to_be_signed() && self.bundled.is_none()
    }

    pub fn signed(&self) -> Option<&Signed> {
        match &self.signature {
            Signature::Given(signed) => Some(signed),
            Signature::None | Signature::Wanted => None,
        }
    }
}

/// The `[[domain]]` tables, and what `[program]` says of them. They grant nothing of the host's.
#[derive(Debug, Default)]
pub struct DomainsRequest {
    pub policy: Domains,
    /// Where a manifest names each of their paths.
    pub locations: HashMap<PathBuf, Location>,
}

/// The `[sgx]` table. All but the size is for `clathra sign`.
#[derive(Debug, Default)]
pub struct EnclaveRequest {
    pub size: EnclaveSize,
    /// What to pin of the system view, beside the program and its libraries.
    pub include: Vec<(GuestPath, Option<Location>)>,
    pub debug: bool,
    pub product_id: u16,
    pub svn: u16,
    pub host_args: bool,
    pub host_env: bool,
}

/// The `[pack]` table.
#[derive(Debug, Default)]
pub struct PackRequest {
    /// What to pack of the system view, beside the program and its libraries.
    pub include: Vec<(GuestPath, Option<Location>)>,
    /// The read-only mounts that stay on the host.
    pub leave: Vec<(GuestPath, Option<Location>)>,
    pub host_system: bool,
}

#[derive(Debug, Default)]
pub struct ProgramRequest {
    /// A path, or a name to look for on the guest's `PATH`.
    pub name: OsString,
    pub argv0: Option<OsString>,
    pub args: Vec<OsString>,
    /// The export of a wasm module to call, in place of `_start`.
    pub invoke: Option<String>,
    /// `RLIMIT_STACK`, in place of the caller's.
    pub stack: Option<u64>,
    /// Where a manifest names it. Such a program must be in the view already, since a manifest
    /// grants only what it lists.
    pub location: Option<Location>,
}

#[derive(Debug, Default)]
pub struct ServiceRequest {
    pub address: Option<SocketAddr>,
    pub deadline: Option<Duration>,
    pub request_memory: Option<u64>,
    pub max_requests: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct MountRequest {
    /// Absolute and in normal form.
    pub path: PathBuf,
    pub kind: MountKind,
    pub location: Option<Location>,
}

#[derive(Clone, Debug)]
pub enum MountKind {
    ReadOnly(PathBuf),
    ReadWrite(PathBuf),
    /// A writable directory that a WASI guest knows by `name`.
    Preopened {
        host: PathBuf,
        name: OsString,
    },
    Tmpfs,
    /// With no pin, it is only read-only.
    Trusted {
        host: PathBuf,
        pin: Option<Pin>,
    },
    Encrypted {
        host: PathBuf,
        key: KeyRequest,
    },
    /// What `stat` says of a host file, without its contents.
    Stat(PathBuf),
    /// As `Stat`, and the names in a host directory, without what they name.
    List(PathBuf),
    /// A symbolic link with this target.
    Link(PathBuf),
    /// What a bundle has in place of one of its manifest's mounts.
    Packed(Source),
}

impl MountKind {
    /// The host directory or file whose contents the guest gets.
    pub fn host(&self) -> Option<&Path> {
        match self {
            Self::ReadOnly(host)
            | Self::ReadWrite(host)
            | Self::Preopened { host, .. }
            | Self::Trusted { host, .. }
            | Self::Encrypted { host, .. } => Some(host),
            Self::Tmpfs | Self::Stat(_) | Self::List(_) | Self::Link(_) | Self::Packed(_) => None,
        }
    }
}

/// What `clathra lock` has recorded of a mount.
#[derive(Clone, Debug)]
pub struct Pin {
    pub index: PathBuf,
    pub sha256: Digest,
}

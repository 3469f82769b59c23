//! What the user asked for, by options or in a manifest, before any default is filled in.

use std::ffi::{OsStr, OsString};
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use libos_core::policy::Limits;
use libos_core::policy::network::Network;
use libos_core::protected::Digest;

use crate::error::Location;
use crate::quantity::EnclaveSize;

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
    pub enclave: EnclaveRequest,
}

/// The `[sgx]` table. All but the size is for `clathra sign`.
#[derive(Debug, Default)]
pub struct EnclaveRequest {
    pub size: EnclaveSize,
    /// What to pin of the system view, beside the program and its libraries.
    pub include: Vec<(GuestPath, Location)>,
    pub debug: bool,
    pub product_id: u16,
    pub svn: u16,
    pub host_args: bool,
    pub host_env: bool,
}

#[derive(Debug, Default)]
pub struct ProgramRequest {
    /// A path, or a name to look for on the guest's `PATH`.
    pub name: OsString,
    pub argv0: Option<OsString>,
    pub args: Vec<OsString>,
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

/// One address and one port, so that the rule which it stands for grants no more.
#[derive(Clone, Copy, Debug)]
pub struct ServiceAddress(pub SocketAddr);

impl FromStr for ServiceAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let address = text.parse().ok().filter(|address: &SocketAddr| address.port() != 0);
        address
            .map(Self)
            .ok_or("expected an IP address and a port above 0, as in 127.0.0.1:8080 or [::1]:8080")
    }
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
        key_file: PathBuf,
    },
}

/// What `clathra lock` has recorded of a mount.
#[derive(Clone, Debug)]
pub struct Pin {
    pub index: PathBuf,
    pub sha256: Digest,
}

/// An absolute path with no `.` or `..` in it.
#[derive(Clone, Debug)]
pub struct GuestPath(pub PathBuf);

impl TryFrom<&OsStr> for GuestPath {
    type Error = &'static str;

    fn try_from(text: &OsStr) -> Result<Self, Self::Error> {
        let path = Path::new(text);
        path.is_absolute().then(|| Self(normalize(path))).ok_or("a guest path must start with `/`")
    }
}

impl FromStr for GuestPath {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::try_from(OsStr::new(text))
    }
}

/// Takes `.` and `..` out of an absolute path, without regard to links.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::from("/");
    for component in path.components() {
        match component {
            Component::Normal(name) => normal.push(name),
            Component::ParentDir => _ = normal.pop(),
            Component::RootDir | Component::CurDir | Component::Prefix(_) => {}
        }
    }
    normal
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: OsString,
    /// Without one, the caller's value is passed on.
    pub value: Option<OsString>,
}

impl TryFrom<&OsStr> for Variable {
    type Error = &'static str;

    /// Reads `NAME[=VALUE]`.
    fn try_from(text: &OsStr) -> Result<Self, Self::Error> {
        let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| !name.is_empty()).ok_or("the name is empty")?;
        Ok(Self { name: name.into(), value: parts.next().map(Into::into) })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UserRequest {
    pub uid: u32,
    pub gid: Option<u32>,
}

impl FromStr for UserRequest {
    type Err = &'static str;

    /// Reads `UID[:GID]`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // The highest number means "no change" to `setresuid` and `chown`.
        let id = |text: &str| {
            let id = text.parse().ok().filter(|&id| id != u32::MAX);
            id.ok_or("expected UID or UID:GID, as numbers up to 4294967294")
        };
        let (uid, gid) = text.split_once(':').map_or((text, None), |(uid, gid)| (uid, Some(gid)));
        Ok(Self { uid: id(uid)?, gid: gid.map(id).transpose()? })
    }
}

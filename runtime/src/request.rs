//! What the user asked for, by options or in a manifest, before any default is filled in.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use libos_base::policy::activation::Inherited;
use libos_base::policy::domain::Domains;
use libos_base::policy::network::Network;
use libos_base::policy::{Limits, Seal, Source};
use libos_base::protected::Digest;

use crate::error::Location;
use crate::manifest::signed::Signed;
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
    pub fn is_to_be_signed(&self) -> bool {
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

/// Where an encrypted mount gets its key.
#[derive(Clone, Debug)]
pub enum KeyRequest {
    File(PathBuf),
    Sealed(Seal),
    Provisioned(String),
}

impl KeyRequest {
    pub fn map_file(&self, change: impl FnOnce(&Path) -> PathBuf) -> Self {
        match self {
            Self::File(path) => Self::File(change(path)),
            other => other.clone(),
        }
    }
}

impl FromStr for KeyRequest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
                && name.len() <= 64
        };
        match text.split_once(':') {
            Some(("file", path)) if !path.is_empty() => Ok(Self::File(path.into())),
            Some(("sgx", "mrenclave")) => Ok(Self::Sealed(Seal::Code)),
            Some(("sgx", "mrsigner")) => Ok(Self::Sealed(Seal::Signer)),
            Some(("provisioned", name)) if is_name(name) => Ok(Self::Provisioned(name.into())),
            Some(("provisioned", _)) => {
                Err("a key's name is a letter or digit, and up to 63 more of those or of `_-.`")
            }
            _ => Err("a key is `file:PATH`, `sgx:mrenclave`, `sgx:mrsigner` or `provisioned:NAME`"),
        }
    }
}

impl fmt::Display for KeyRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "file:{}", path.display()),
            Self::Sealed(Seal::Code) => f.write_str("sgx:mrenclave"),
            Self::Sealed(Seal::Signer) => f.write_str("sgx:mrsigner"),
            Self::Provisioned(name) => write!(f, "provisioned:{name}"),
        }
    }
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

impl fmt::Display for GuestPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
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

impl fmt::Display for UserRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.uid)?;
        self.gid.map_or(Ok(()), |gid| write!(f, ":{gid}"))
    }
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

//! Values that options and manifests write in the same syntax: paths, keys, users and variables.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::net::SocketAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use libos_base::policy::Seal;

use crate::paths::normalize;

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

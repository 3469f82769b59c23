//! A signed manifest: what a host must know to run one enclave.
//!
//! The enclave goes by its own measured config, and never reads this. So a change here can move a
//! mount or stop the enclave, but cannot give the guest anything. Every later release must read it.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::de::{DeTable, Deserializer};

use super::Reader;
use super::schema::{Limits, Network, Parsed, Sha256};
use crate::error::{Error, Result};
use crate::request::{
    GuestPath, KeyRequest, MountKind, MountRequest, Pin, Request, Signature, UserRequest, Variable,
};

/// The key whose value is the version of this format.
pub(super) const MARK: &str = "signed";
const VERSION: &str = "1";

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signed {
    /// Where relative host paths start.
    #[serde(skip)]
    pub directory: PathBuf,
    /// The version of the interface that the image expects of its host.
    pub interface: u32,
    pub pages: PathBuf,
    pub index: PathBuf,
    pub program: PathBuf,
    pub cwd: Parsed<GuestPath>,
    pub user: Parsed<UserRequest>,
    pub host_args: bool,
    pub host_env: bool,
    pub pass_env: Vec<String>,
    pub sigstruct: String,
    pub network: Network,
    pub limits: Limits,
    /// All of the measured config's, in its order.
    pub mount: Vec<Mount>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Mount {
    pub path: Parsed<GuestPath>,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Origin {
    Ro {
        host: PathBuf,
    },
    Rw {
        host: PathBuf,
    },
    Trusted {
        host: PathBuf,
        sha256: Parsed<Sha256>,
    },
    Encrypted {
        host: PathBuf,
        key: Parsed<KeyRequest>,
    },
    /// It needs nothing of the host.
    Inner,
}

impl Reader<'_> {
    pub(super) fn signed(&self, mut table: toml::Spanned<DeTable>) -> Result<Signed> {
        let version = table.get_mut().remove(MARK).expect("it is known by this key");
        if version.get_ref().as_integer().is_none_or(|number| number.as_str() != VERSION) {
            return Err(Error::new("this signed manifest needs a newer Clathra")
                .at(self.location(version.span()))
                .help(format!("this one reads `{MARK} = {VERSION}`")));
        }
        let signed = Signed::deserialize(Deserializer::from(table));
        Ok(Signed { directory: self.directory.into(), ..signed.map_err(|it| self.describe(it))? })
    }
}

impl Signed {
    pub fn to_text(&self) -> Result<String> {
        let body = toml::to_string(self)
            .map_err(|error| Error::new(format!("cannot write a signed manifest: {error}")))?;
        let remark = "# Written by `clathra sign`. Only host paths may be changed.";
        Ok(format!("{remark}\n{MARK} = {VERSION}\n{body}"))
    }

    /// What the host is asked for. An inner mount stands as a tmpfs.
    pub(super) fn into_request(self) -> Request {
        let mut request = Request {
            mounts: self.mount.iter().map(|mount| self.mount_request(mount)).collect(),
            cwd: Some((self.cwd.0.clone(), None)),
            env: self.pass_env.iter().map(|it| Variable { name: it.into(), value: None }).collect(),
            user: Some(self.user.0),
            network: self.network.to_policy(),
            limits: self.limits.to_policy(),
            ..Request::default()
        };
        request.program.name = self.program.clone().into();
        Request { signature: Signature::Given(Box::new(self)), ..request }
    }

    fn mount_request(&self, Mount { path, origin }: &Mount) -> MountRequest {
        let find = |path: &Path| self.directory.join(path);
        let kind = match origin {
            Origin::Ro { host } => MountKind::ReadOnly(find(host)),
            Origin::Rw { host } => MountKind::ReadWrite(find(host)),
            Origin::Trusted { host, sha256 } => MountKind::Trusted {
                host: find(host),
                pin: Some(Pin { index: find(&self.index), sha256: sha256.0.0 }),
            },
            Origin::Encrypted { host, key } => {
                MountKind::Encrypted { host: find(host), key: key.0.map_file(find) }
            }
            Origin::Inner => MountKind::Tmpfs,
        };
        MountRequest { path: path.0.0.clone(), kind, location: None }
    }
}

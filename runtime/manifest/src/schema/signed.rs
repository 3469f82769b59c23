//! The schema of a signed manifest, which tells a host how to run one enclave.
//!
//! The enclave goes by its own measured config, and never reads this. So a change here can move a
//! mount or stop the enclave, but cannot give the guest anything. Every later release must read it.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::manifest::{Limits, Network, Parsed, Sha256};
use crate::error::{Error, Result};
use crate::values::{GuestPath, KeyRequest, UserRequest};

/// The key whose value is the version of this format.
pub(crate) const VERSION_KEY: &str = "signed";
pub(crate) const VERSION: &str = "1";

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

impl Signed {
    pub fn to_text(&self) -> Result<String> {
        let body = toml::to_string(self)
            .map_err(|error| Error::new(format!("cannot write a signed manifest: {error}")))?;
        let comment = "# Written by `clathra sign`. Only host paths may be changed.";
        Ok(format!("{comment}\n{VERSION_KEY} = {VERSION}\n{body}"))
    }
}

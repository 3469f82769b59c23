//! Reads a signed manifest into a [`Request`].

use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use super::document::Reader;
use crate::error::{Error, Result};
use crate::request::{MountKind, MountRequest, Pin, Request, Signature};
use crate::schema::signed::{Mount, Origin, Signed, VERSION, VERSION_KEY};
use crate::values::Variable;

impl Reader<'_> {
    pub(super) fn signed(&self, mut table: toml::Spanned<DeTable>) -> Result<Signed> {
        let version = table.get_mut().remove(VERSION_KEY).expect("it is known by this key");
        if version.get_ref().as_integer().is_none_or(|number| number.as_str() != VERSION) {
            return Err(Error::new("this signed manifest needs a newer Clathra")
                .at(self.location(version.span()))
                .help(format!("this one reads `{VERSION_KEY} = {VERSION}`")));
        }
        let signed = Signed::deserialize(Deserializer::from(table));
        Ok(Signed { directory: self.directory.into(), ..signed.map_err(|it| self.describe(it))? })
    }
}

impl Signed {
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

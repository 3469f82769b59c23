//! Writes a signed manifest, with the enclave's pages and index beside it.

use std::path::{Path, PathBuf};

use clathra_manifest::error::Result;
use clathra_manifest::files::replace;
use clathra_manifest::paths::as_path;
use clathra_manifest::request::{MountKind, Request};
use clathra_manifest::schema::signed::{Origin, Signed};
use clathra_manifest::schema::{Limits, Network, Parsed, Sha256, signed};
use clathra_manifest::values::{GuestPath, UserRequest};
use clathra_protocol::enclave::INTERFACE;
use clathra_sgx::Blueprint;
use libos_base::engine::TREE;
use libos_base::policy::{Config, HostAccess, Mount, Source};
use sgx_isa::Sigstruct;

use super::files::SignedFiles;
use super::pinned::Pinned;

impl SignedFiles {
    pub fn write(
        &self,
        request: &Request,
        pinned: &Pinned,
        blueprint: &Blueprint,
        sigstruct: &Sigstruct,
    ) -> Result<()> {
        let Config { policy, program, .. } = &pinned.plan.config;
        let passed = request.env.iter().filter(|variable| variable.value.is_none());
        let mount = |mount: &Mount| signed::Mount {
            path: Parsed(GuestPath(as_path(&mount.path).into())),
            origin: self.origin(mount, request, pinned),
        };
        let signed = Signed {
            directory: PathBuf::new(),
            interface: INTERFACE,
            pages: name_of(&self.pages),
            index: name_of(&self.index),
            program: as_path(&program.path).into(),
            cwd: Parsed(GuestPath(as_path(&program.cwd).into())),
            user: Parsed(UserRequest { uid: policy.user.uid, gid: Some(policy.user.gid) }),
            host_args: request.enclave.host_args,
            host_env: request.enclave.host_env,
            pass_env: passed.map(|variable| variable.name.to_string_lossy().into()).collect(),
            sigstruct: hex::encode(sigstruct),
            network: Network::from_policy(&policy.network),
            limits: Limits::from_policy(policy.limits),
            mount: policy.mounts.iter().map(mount).collect(),
        };
        let text = signed.to_text()?;
        replace(&self.pages, &blueprint.to_stored())?;
        replace(&self.index, &pinned.index)?;
        replace(&self.manifest, text.as_bytes())
    }

    fn origin(&self, mount: &Mount, request: &Request, pinned: &Pinned) -> Origin {
        let place = as_path(&mount.path);
        let mut shown = request.mounts.iter().filter(|it| it.kind.host().is_some());
        let asked = shown.rfind(|it| pinned.plan.view.resolve(&it.path).path == place);
        let asked = asked.map(|mount| &mount.kind);
        let host = |found: &[u8]| match asked.and_then(MountKind::host) {
            Some(host) => self.moved(host),
            None if place == TREE => name_of(&self.engine),
            None => as_path(found).into(),
        };
        match (&mount.source, asked) {
            (Source::Host { path, access: HostAccess::ReadWrite }, _) => {
                Origin::Rw { host: host(path) }
            }
            (Source::Host { path, .. }, _) => Origin::Ro { host: host(path) },
            (Source::Trusted { path, pin, .. }, _) => {
                Origin::Trusted { host: host(path), sha256: Parsed(Sha256(*pin)) }
            }
            (Source::Encrypted { store, .. }, Some(MountKind::Encrypted { key, .. })) => {
                let key = Parsed(key.map_file(|file| self.moved(file)));
                Origin::Encrypted { host: host(store), key }
            }
            _ => Origin::Inner,
        }
    }
}

fn name_of(file: &Path) -> PathBuf {
    file.file_name().unwrap_or_default().into()
}

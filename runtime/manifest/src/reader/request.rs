//! Converts a parsed manifest into a [`Request`], and checks the keys of each mount.

use std::ops::Range;
use std::path::Path;

use toml::Spanned;

use super::document::Reader;
use crate::error::{Error, Location, Result};
use crate::paths::join;
use crate::request::{
    EnclaveRequest, MountKind, MountRequest, PackRequest, Pin, ProgramRequest, Request,
    ServiceRequest,
};
use crate::schema::manifest::{Kind, Manifest, Mount, Parsed, Sgx};
use crate::values::{GuestPath, Variable};

impl Reader<'_> {
    pub fn request(&self, manifest: Manifest) -> Result<Request> {
        let domains = self.domains(&manifest.program, &manifest.domain)?;
        let Manifest { system, program, mount, network, limits, sgx, serve, pack, .. } = manifest;
        let passed = program.pass_env.into_iter().map(|name| (name, None));
        let set = program.env.into_iter().map(|(name, value)| (name, Some(value.0)));
        let mounts = mount.iter().map(|mount| self.mounts(mount)).collect::<Result<Vec<_>>>()?;
        Ok(Request {
            program: ProgramRequest {
                location: Some(self.location(program.path.span())),
                name: program.path.into_inner().0,
                argv0: program.argv0.map(|text| text.0),
                args: program.args.into_iter().map(|text| text.0).collect(),
                invoke: program.invoke,
                stack: program.stack.map(|size| size.0.0),
            },
            mounts: mounts.concat(),
            no_system: system == Some(false),
            clear_env: program.clear_env,
            env: passed
                .chain(set)
                .map(|(name, value)| Variable { name: name.0.0, value })
                .collect(),
            cwd: program.cwd.map(|cwd| (cwd.get_ref().0.clone(), Some(self.location(cwd.span())))),
            user: program.user.map(|user| user.0),
            network: network.to_policy(),
            limits: limits.to_policy(),
            pack: PackRequest {
                include: self.paths(&pack.include),
                leave: self.paths(&pack.leave),
                host_system: pack.host_system,
            },
            enclave: self.enclave(sgx),
            service: serve.map(|serve| ServiceRequest {
                address: Some(serve.addr.0.0),
                deadline: serve.deadline.map(|period| period.0.0),
                request_memory: serve.request_memory.map(|size| size.0.0),
                max_requests: serve.max_requests.map(Into::into),
            }),
            domains,
            ..Request::default()
        })
    }

    fn paths(&self, paths: &[Spanned<Parsed<GuestPath>>]) -> Vec<(GuestPath, Option<Location>)> {
        paths.iter().map(|it| (it.get_ref().0.clone(), Some(self.location(it.span())))).collect()
    }

    fn enclave(&self, sgx: Sgx) -> EnclaveRequest {
        let Sgx { size, include, debug, product_id, svn, host_args, host_env } = sgx;
        let size = size.map(|size| size.0).unwrap_or_default();
        let include = self.paths(&include);
        EnclaveRequest { size, include, debug, product_id, svn, host_args, host_env }
    }

    /// A table with `only` stands for one mount at each of those paths.
    fn mounts(&self, table: &Mount) -> Result<Vec<MountRequest>> {
        let Some(only) = &table.only else {
            let span = table.host.as_ref().map_or(table.path.span(), Spanned::span);
            return Ok(vec![self.mount(table, Path::new(""), span)?]);
        };
        only.iter().map(|inner| self.mount(table, &inner.get_ref().0.0, inner.span())).collect()
    }

    fn mount(&self, table: &Mount, inner: &Path, span: Range<usize>) -> Result<MountRequest> {
        let Mount { kind, path, host, only, target, key, index, sha256 } = table;
        let (kind, location) = (kind.get_ref(), self.location(span));
        let path = join(&path.get_ref().0.0, inner);
        let refuse = |why| Error::new(format!("mount {path:?}: {why}")).at(location.clone());
        let host = match host.as_ref().map(|host| &host.get_ref().0) {
            Some(_) if *kind == Kind::Tmpfs => return Err(refuse("a tmpfs has no `host`")),
            Some(_) if *kind == Kind::Link => return Err(refuse("a link has no `host`")),
            Some(host) if host.is_empty() => return Err(refuse("`host` is empty")),
            Some(host) if only.is_none() => self.directory.join(host),
            Some(host) => self.directory.join(host).join(inner),
            None => path.clone(),
        };
        let pin = match (index, sha256) {
            (None, None) => None,
            _ if *kind != Kind::Trusted => {
                return Err(refuse("only a trusted mount has an `index` and a `sha256`"));
            }
            (Some(index), Some(sha256)) => Some(Pin {
                index: self.directory.join(&index.get_ref().0),
                sha256: sha256.get_ref().0.0,
            }),
            _ => return Err(refuse("`index` and `sha256` go together").help("run `clathra lock`")),
        };
        if key.is_some() && *kind != Kind::Encrypted {
            return Err(refuse("only an encrypted mount has a `key`"));
        }
        if target.is_some() && *kind != Kind::Link {
            return Err(refuse("only a link has a `target`"));
        }
        if only.is_some() && !matches!(kind, Kind::Ro | Kind::Rw | Kind::List | Kind::Stat) {
            return Err(refuse("`only` is for the kinds `ro`, `rw`, `list` and `stat`"));
        }
        let kind = match kind {
            Kind::Ro => MountKind::ReadOnly(host),
            Kind::Rw => MountKind::ReadWrite(host),
            Kind::Dir => MountKind::Preopened { host, name: path.clone().into() },
            Kind::Tmpfs => MountKind::Tmpfs,
            Kind::Trusted => MountKind::Trusted { host, pin },
            Kind::Encrypted => {
                let key = key.as_ref().ok_or_else(|| refuse("an encrypted mount needs a `key`"))?;
                let key = key.get_ref().0.map_file(|file| self.directory.join(file));
                MountKind::Encrypted { host, key }
            }
            Kind::List => MountKind::List(host),
            Kind::Stat => MountKind::Stat(host),
            Kind::Link if path.parent().is_none() => {
                return Err(refuse("the root cannot be a link"));
            }
            Kind::Link => {
                let target = target.as_ref().filter(|target| !target.0.is_empty());
                let target = target.ok_or_else(|| refuse("a link needs a `target`"))?;
                MountKind::Link(target.0.clone().into())
            }
        };
        Ok(MountRequest { path, kind, location: Some(location) })
    }
}

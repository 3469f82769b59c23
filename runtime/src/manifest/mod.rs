//! Reads a manifest file into a [`Request`], and writes one as a manifest.

mod domains;
mod draft;
mod hints;
mod schema;
pub mod signed;
#[cfg(feature = "command")]
mod writer;

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, Deserializer};

pub use self::draft::{Draft, way_back};
use self::schema::{Kind, Manifest, Mount, Sgx};
pub use self::schema::{Limits, Network, Parsed, Sha256};
#[cfg(feature = "command")]
pub use self::writer::{Remarks, write};
use crate::error::{Document, Error, Location, Result};
use crate::request::{
    EnclaveRequest, GuestPath, MountKind, MountRequest, PackRequest, Pin, ProgramRequest, Request,
    ServiceRequest, Variable,
};
use crate::text::reason;
use crate::view::join;

const VERSION: &str = "1";
pub const MAX_BYTES: u64 = 1 << 20;

pub fn load(file: &Path) -> Result<Request> {
    parse(file, &read(file)?)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|opened| opened.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| unreadable(file, &reason(&error)))?;
    Ok(bytes)
}

/// Reads `bytes` as the manifest `file`, without a look at the host.
pub fn parse(file: &Path, bytes: &[u8]) -> Result<Request> {
    let reader = Reader::new(file, bytes)?;
    let table = reader.table()?;
    if table.get_ref().contains_key(signed::MARK) {
        return Ok(reader.signed(table)?.into_request());
    }
    reader.request(reader.manifest(table)?)
}

fn unreadable(file: &Path, why: &str) -> Error {
    Error::new(format!("cannot read manifest {file:?}: {why}"))
}

/// The text of a manifest of at most `limit` bytes, however it was saved.
pub fn to_text(file: &Path, bytes: &[u8], limit: u64) -> Result<String> {
    let refuse = |why: &str| unreadable(file, why);
    if bytes.len() as u64 > limit {
        return Err(refuse(&format!("it is larger than {} MiB", limit >> 20)));
    }
    let text = str::from_utf8(bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        refuse(&format!("line {line} is not UTF-8")).help("save the file as UTF-8")
    })?;
    // A multi-line string would otherwise keep its carriage returns.
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

struct Reader<'a> {
    document: Arc<Document>,
    /// Where relative host paths start.
    directory: &'a Path,
}

impl<'a> Reader<'a> {
    fn new(file: &'a Path, bytes: &[u8]) -> Result<Self> {
        let document = Arc::new(Document {
            name: file.display().to_string(),
            text: to_text(file, bytes, MAX_BYTES)?,
        });
        Ok(Self { document, directory: file.parent().unwrap_or(file) })
    }

    fn location(&self, span: Range<usize>) -> Location {
        Location { document: Arc::clone(&self.document), span }
    }

    fn describe(&self, error: toml::de::Error) -> Error {
        hints::reword(error.message()).at(error.span().map(|span| self.location(span)))
    }

    fn table(&self) -> Result<Spanned<DeTable<'_>>> {
        DeTable::parse(&self.document.text).map_err(|error| self.describe(error))
    }

    fn manifest(&self, mut table: Spanned<DeTable>) -> Result<Manifest> {
        self.take_version(table.get_mut())?;
        Manifest::deserialize(Deserializer::from(table)).map_err(|error| self.describe(error))
    }

    /// For a manifest that is to be changed, which a signed one cannot be.
    fn parse(&self) -> Result<Manifest> {
        let table = self.table()?;
        if table.get_ref().contains_key(signed::MARK) {
            return Err(Error::new(format!("{:?} is signed already", self.document.name)));
        }
        self.manifest(table)
    }

    /// The version is judged first, since another version may have other keys.
    fn take_version(&self, table: &mut DeTable) -> Result<()> {
        let help = format!("a manifest starts with `version = {VERSION}`");
        let Some(version) = table.remove("version") else {
            return Err(Error::new("missing key `version`").at(self.location(0..0)).help(help));
        };
        let error = match version.get_ref().as_integer() {
            Some(number) if number.as_str() == VERSION => return Ok(()),
            Some(number) => Error::new(format!("unknown manifest version {number}"))
                .help(format!("this Clathra reads version {VERSION}")),
            None => Error::new("`version` must be a whole number").help(help),
        };
        Err(error.at(self.location(version.span())))
    }

    fn request(&self, manifest: Manifest) -> Result<Request> {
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
            Kind::Link if path.parent().is_none() => return Err(refuse("the root is no link")),
            Kind::Link => {
                let target = target.as_ref().filter(|target| !target.0.is_empty());
                let target = target.ok_or_else(|| refuse("a link needs a `target`"))?;
                MountKind::Link(target.0.clone().into())
            }
        };
        Ok(MountRequest { path, kind, location: Some(location) })
    }
}

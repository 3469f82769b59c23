//! Chooses what a bundle holds: the manifest, its read-only mounts, and what the program needs of
//! the system view.
//!
//! Nothing of the packer's goes in: no owner, no path of the host's but those in the manifest, and
//! no time but that of installed software.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clathra_keys::SigningKey;
use clathra_manifest::UnsignedManifest;
use clathra_manifest::error::{Error, Result};
use clathra_manifest::files::{cannot_write, locate};
use clathra_manifest::paths::{as_path, join, to_bytes};
use clathra_manifest::plan::{Plan, find_host};
use clathra_manifest::request::{MountKind, MountRequest, Request, Signature};
use clathra_manifest::values::KeyRequest;
use clathra_manifest::view::View;
use libos_base::engine::Role;
use libos_base::policy::{HostAccess, Source};
use libos_base::protected::index::Entry;

use crate::archive::{Archive, Children};
use crate::copying::{Copier, NO_TIME, cannot_pack};
use crate::dependencies::Dependencies;
use crate::format::{CODE, MANIFEST, MOUNTS, SYSTEM};
use crate::request::effective_mounts;

pub struct PackJob<'a> {
    pub manifest: &'a Path,
    pub output: &'a Path,
    /// The key that signs it, and that key's file.
    pub key: Option<(SigningKey, &'a Path)>,
    pub precompile: bool,
}

/// Writes a bundle. Returns what its user should be warned of.
pub fn pack(job: PackJob<'_>) -> Result<Vec<String>> {
    let manifest = UnsignedManifest::load(job.manifest)?;
    let (text, request) = (manifest.text().to_owned(), manifest.request);
    check_left(&request)?;
    let plan_request =
        for_dependency_scan(UnsignedManifest::parse(job.manifest, text.as_bytes())?.request);
    let plan = Plan::new(&plan_request)?;
    let dependencies = Dependencies::find(&plan_request, &plan)?;

    let (_, output) = locate(job.output)?;
    let keys = storage_keys(&request).chain(job.key.as_ref().map(|key| key.1));
    let keys: Vec<_> = keys.filter_map(|key| key.canonicalize().ok()).collect();
    if keys.contains(&output) || job.manifest.canonicalize().is_ok_and(|it| it == output) {
        return Err(Error::new(format!("the bundle would replace {:?}", job.output)));
    }
    let failed = |error| cannot_write(job.output, &error);
    let archive = Archive::create(&output).map_err(failed)?;
    let role =
        if plan.config.policy.domains.list.is_empty() { Role::Program } else { Role::Domain };
    let precompile = job.precompile.then_some(role);
    let mut copier = Copier::new(archive, &plan.view, &dependencies.paths, &keys, precompile);

    let mut top = vec![(MANIFEST, copier.archive.file(0o644, text.as_bytes()).map_err(failed)?)];
    let mounts = mounts(&mut copier, &request, &plan.view)?;
    top.push((MOUNTS, copier.archive.directory(0o755, &mounts).map_err(failed)?));
    if !request.no_system && !request.pack.host_system {
        let own = request.mounts.iter().map(|mount| plan.view.place_for(&mount.path)).collect();
        let paths = dependencies.paths.iter().map(PathBuf::as_path).collect();
        let system = System { view: &plan.view, dependencies: &dependencies, paths, own };
        let children = system.children(&mut copier, Path::new("/"))?;
        top.push((SYSTEM, copier.archive.directory(0o755, &children).map_err(failed)?));
    }
    let Copier { mut archive, code, warnings, .. } = copier;
    top.push((CODE, archive.directory(0o755, &code).map_err(failed)?));
    let top = top.into_iter().map(|(name, entry)| (name.into(), (entry, NO_TIME))).collect();
    let top = archive.directory(0o755, &top).map_err(failed)?;
    archive.finish(top, job.key.as_ref().map(|key| &key.0)).map_err(failed)?;
    Ok(dependencies
        .warnings
        .into_iter()
        .chain(warnings)
        .chain(system_view_warning(&text, &request))
        .collect())
}

/// A warning for a manifest that asks for the system view in so many words, as a learned one does,
/// and does not say what of it to pack.
fn system_view_warning(text: &str, request: &Request) -> Option<String> {
    let asks = text.parse::<toml::Table>().ok()?.get("system")?.as_bool()?;
    (asks && request.pack.include.is_empty() && !request.pack.host_system).then(|| {
        "of the system view, the bundle holds only the program and its libraries; name the rest in \
         `include` under [pack], or learn the manifest with --no-system"
            .into()
    })
}

fn check_left(request: &Request) -> Result<()> {
    for (path, location) in &request.pack.leave {
        if !request.mounts.iter().any(|mount| mount.path == path.0 && mount.kind.host().is_some()) {
            return Err(Error::new(format!("there is no host mount at {:?} to leave", path.0))
                .at(location.clone())
                .help("`leave` takes the `path` of a [[mount]]"));
        }
    }
    Ok(())
}

/// The request as it is surveyed. What is packed counts as pinned, and the rest need not exist here.
fn for_dependency_scan(mut request: Request) -> Request {
    let substitute = |(_, mount, is_packed): (usize, &MountRequest, bool)| {
        let kind = match mount.kind.clone() {
            MountKind::ReadOnly(host) if is_packed => MountKind::Trusted { host, pin: None },
            kind if is_packed => kind,
            kind if kind.host().is_some_and(|host| !host.exists()) => MountKind::Tmpfs,
            MountKind::Trusted { host, .. } => MountKind::ReadOnly(host),
            kind => kind,
        };
        MountRequest { kind, ..mount.clone() }
    };
    request.mounts = effective_mounts(&request).into_iter().map(substitute).collect();
    request.enclave.include.clear();
    Request { signature: Signature::Wanted, ..request }
}

fn storage_keys(request: &Request) -> impl Iterator<Item = &Path> {
    request.mounts.iter().filter_map(|mount| match &mount.kind {
        MountKind::Encrypted { key: KeyRequest::File(file), .. } => Some(&**file),
        _ => None,
    })
}

/// The tree of each mount that is packed, under its number.
fn mounts(copier: &mut Copier<'_>, request: &Request, view: &View) -> Result<Children> {
    let mut trees = Children::new();
    for (number, mount, _) in
        effective_mounts(request).into_iter().filter(|&(.., is_packed)| is_packed)
    {
        let place = view.place_for(&mount.path);
        let tree = match &mount.kind {
            MountKind::Trusted { host, pin: Some(pin) } => {
                copier.locked(&find_host(mount, host)?, &place, pin)
            }
            MountKind::ReadOnly(host) | MountKind::Trusted { host, .. } => {
                copier.tree(&find_host(mount, host)?, &place)
            }
            MountKind::List(host) | MountKind::Stat(host) => match view.mount_of(&place) {
                Some((_, Source::Outline(shown))) => {
                    copier.outline(&find_host(mount, host)?, shown)
                }
                _ => Err(Error::new(format!("mount {:?} is covered by another", mount.path))),
            },
            _ => continue,
        };
        trees.insert(number.to_string().into(), tree.map_err(|it| it.at(mount.location.clone()))?);
    }
    Ok(trees)
}

/// What is needed of the system view, as one tree from the guest's root.
struct System<'a> {
    view: &'a View,
    dependencies: &'a Dependencies,
    paths: BTreeSet<&'a Path>,
    /// The places of the manifest's own mounts.
    own: BTreeSet<PathBuf>,
}

impl System<'_> {
    fn children(&self, copier: &mut Copier<'_>, directory: &Path) -> Result<Children> {
        let inside = self.paths.range(directory..).take_while(|path| path.starts_with(directory));
        let mut children = Children::new();
        for path in inside.filter(|path| path.parent() == Some(directory)) {
            let name = to_bytes(path.file_name().unwrap_or_default());
            children.extend(self.child(copier, path)?.map(|child| (name, child)));
        }
        Ok(children)
    }

    fn child(&self, copier: &mut Copier<'_>, path: &Path) -> Result<Option<(Entry, i64)>> {
        let written = match (self.view.mount_of(path), self.dependencies.replacement(path)) {
            (_, Some(text)) => copier.archive.file(0o644, &text[..]),
            (Some((place, Source::Host { path: top, access: HostAccess::System })), _) => {
                let host = join(as_path(top), path.strip_prefix(place).unwrap_or(path));
                return match host.symlink_metadata() {
                    Ok(_) => copier.one(&host, path, |it| self.children(it, path)).map(Some),
                    // It only leads to one of the manifest's mounts.
                    Err(_) => Ok(None),
                };
            }
            (Some((_, Source::Symlink { target })), _) if !self.own.contains(path) => {
                copier.archive.link(target)
            }
            _ => match self.children(copier, path)? {
                children if children.is_empty() => return Ok(None),
                children => copier.archive.directory(0o755, &children),
            },
        };
        let entry = written.map_err(|error| cannot_pack(path, &error))?;
        Ok(Some((entry, NO_TIME)))
    }
}

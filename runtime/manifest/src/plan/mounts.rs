//! Builds the view from the defaults and the user's mounts.
//!
//! A default that lies inside one of the user's mounts would hide what the user asked to show. So it
//! gives way where that mount has something of its own at the path. The exceptions keep programs
//! working: `/proc`, `/sys` and `/dev` stay, and scratch directories give way only to a writable mount.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use libos_base::engine;
use libos_base::policy::{HostAccess, KeySource, Source};
use libos_base::protected::vault::STORE_NAME;

use super::{outline, system};
use crate::error::{Error, Location, Result};
use crate::paths::{as_path, join, normalize, to_bytes};
use crate::request::{MountKind, MountRequest, Pin, Request};
use crate::text::reason;
use crate::values::KeyRequest;
use crate::vault::key;
use crate::view::{View, check_size};

pub const SCRATCH: [(&str, u32); 3] = [("/tmp", 0o1777), ("/var/tmp", 0o1777), ("/run", 0o755)];

/// The most that a manifest is written with. Each costs a mount and a descriptor, at every start.
pub const MAX_HOST_MOUNTS: usize = 4096;

/// For a caller whose own home cannot be a private directory.
const FALLBACK_HOME: &str = "/home/user";

/// One of the user's mounts, with its host side found.
pub struct Grant {
    pub path: PathBuf,
    source: Source,
    location: Option<Location>,
}

impl Grant {
    /// The guest's name for the host's `directory`, if this mount is at its own host path, which
    /// has links in it, and is in that directory or holds it.
    pub fn alias_of(&self, directory: &Path) -> Option<PathBuf> {
        let host = as_path(self.source.shown_path()?);
        let is_at = |path: &Path, real: &Path| path.canonicalize().is_ok_and(|it| it == real);
        if !is_at(&self.path, host) {
            return None;
        }
        match directory.strip_prefix(host) {
            Ok(rest) => Some(join(&self.path, rest)),
            Err(_) => self.path.ancestors().find(|above| is_at(above, directory)).map(Into::into),
        }
    }
}

/// The requested mounts, outer before inner.
pub fn grants(request: &Request) -> Result<Vec<Grant>> {
    let source = if request.is_to_be_signed() { source_to_sign } else { source };
    let grant = |mount: &MountRequest| {
        let location = mount.location.clone();
        let source = check_size(&mount.path).and_then(|()| source(mount));
        let source = source.map_err(|error| error.at(location.clone()))?;
        Ok(Grant { path: mount.path.clone(), source, location })
    };
    let mut grants = request.mounts.iter().map(grant).collect::<Result<Vec<_>>>()?;
    grants.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(grants)
}

/// A signer makes the pins afterwards, and needs no storage key.
fn source_to_sign(request: &MountRequest) -> Result<Source> {
    Ok(match &request.kind {
        MountKind::Trusted { host, .. } => {
            let (index, pin) = Default::default();
            Source::Trusted { path: to_bytes(find_host(request, host)?), index, pin }
        }
        MountKind::Encrypted { host, key: KeyRequest::File(_) } => {
            let store = to_bytes(find_host(request, host)?.join(STORE_NAME));
            Source::Encrypted { store, key: KeySource::Withheld }
        }
        _ => source(request)?,
    })
}

pub fn source(request: &MountRequest) -> Result<Source> {
    let find = |host| find_host(request, host).map(to_bytes);
    Ok(match &request.kind {
        MountKind::Tmpfs => Source::Tmpfs { mode: 0o1777 },
        MountKind::Link(target) => Source::Symlink { target: to_bytes(target) },
        MountKind::Stat(host) | MountKind::List(host) => {
            let lists = matches!(request.kind, MountKind::List(_));
            Source::Outline(outline::of(&find_host(request, host)?, lists).map_err(|error| {
                let (path, why) = (&request.path, reason(&error));
                Error::new(format!("mount {path:?}: host path {host:?} cannot be listed: {why}"))
            })?)
        }
        MountKind::Packed(source) => source.clone(),
        MountKind::ReadOnly(host) | MountKind::Trusted { host, pin: None } => {
            Source::Host { path: find(host)?, access: HostAccess::ReadOnly }
        }
        MountKind::ReadWrite(host) | MountKind::Preopened { host, .. } => {
            Source::Host { path: find(host)?, access: HostAccess::ReadWrite }
        }
        MountKind::Trusted { host, pin: Some(Pin { index, sha256 }) } => {
            let found = index.canonicalize().map_err(|error| {
                let (path, why) = (&request.path, reason(&error));
                Error::new(format!("mount {path:?}: cannot read its index {index:?}: {why}"))
                    .help("`clathra lock` or `sign` writes it beside the manifest, and they travel together")
            })?;
            Source::Trusted { path: find(host)?, index: to_bytes(found), pin: *sha256 }
        }
        MountKind::Encrypted { host, key } => {
            let store = to_bytes(find_host(request, host)?.join(STORE_NAME));
            let key = match key {
                KeyRequest::File(file) => KeySource::Given(key::read(file)?),
                KeyRequest::Sealed(seal) => KeySource::Sealed(*seal),
                KeyRequest::Provisioned(name) => KeySource::Provisioned(name.clone()),
            };
            Source::Encrypted { store, key }
        }
    })
}

/// The path of a mount's `host` side, with no link in it.
pub fn find_host(request: &MountRequest, host: &Path) -> Result<PathBuf> {
    let refuse = |why: &str| {
        Error::new(format!("mount {:?}: host path {host:?} {why}", request.path))
            .at(request.location.clone())
    };
    let found = host.canonicalize().map_err(|error| match error.kind() {
        ErrorKind::NotFound => refuse("does not exist").maybe_help(match request.location {
            Some(_) => Some("host paths are relative to the manifest"),
            None if host.to_string_lossy().contains(":/") => {
                Some("write HOST::GUEST, with two colons")
            }
            None => None,
        }),
        _ => refuse(&format!("cannot be reached: {}", reason(&error))),
    })?;
    let must_be_directory = matches!(
        request.kind,
        MountKind::Preopened { .. } | MountKind::Encrypted { .. } | MountKind::List(_)
    ) || request.path.parent().is_none();
    if must_be_directory && !found.is_dir() {
        return Err(refuse("is not a directory"));
    }
    Ok(found)
}

/// The view, and the guest's home in it, which is `wanted_home` if that can be.
pub fn view(
    grants: &[Grant],
    request: &Request,
    wanted_home: Option<&Path>,
) -> Result<(View, PathBuf)> {
    let mut granted = View::default();
    for grant in grants {
        granted.insert(grant.path.clone(), grant.source.clone());
    }

    let is_wanted = |path: &Path| !granted.has_host_entry(path);
    let mut view = View::default();
    match request.bundled.as_ref().and_then(|bundled| bundled.system.as_ref()) {
        _ if request.no_system => {}
        None => view = system::view(is_wanted),
        Some(packed) => {
            for (path, source) in packed.iter().filter(|(path, _)| is_wanted(path)) {
                view.add(path, source.clone())?;
            }
        }
    }
    view.insert("/proc".into(), Source::Proc);
    view.insert("/sys".into(), Source::Sys);
    view.insert("/dev".into(), Source::Dev);
    view.insert("/dev/shm".into(), Source::Tmpfs { mode: 0o1777 });
    for (path, mode) in SCRATCH.map(|(path, mode)| (Path::new(path), mode)) {
        let is_writable = matches!(
            granted.mount_of(path),
            Some((_, Source::Host { access: HostAccess::ReadWrite, .. }))
        );
        if !(is_writable && granted.has_host_entry(path)) {
            view.insert(path.into(), Source::Tmpfs { mode });
        }
    }

    let home = wanted_home.filter(|home| can_be_home(home, &view));
    let home = normalize(home.unwrap_or(Path::new(FALLBACK_HOME)));
    let is_scratch = view.mount_of(&home).is_some_and(|(place, _)| place == home);
    let is_in_vault = matches!(granted.mount_of(&home), Some((_, Source::Encrypted { .. })));
    if !is_scratch && !is_in_vault && !granted.has_host_entry(&home) {
        view.add(&home, Source::Tmpfs { mode: 0o700 })?;
    }

    let mut options = Vec::new();
    for Grant { path, source, location } in grants {
        let place = view.add(path, source.clone()).map_err(|error| error.at(location.clone()))?;
        options.extend((location.is_none() && request.bundled.is_some()).then_some((path, place)));
    }
    // One of the user's mounts may be there to hide part of another. A bundle must not part them.
    if let Some((path, _)) = options.iter().find(|(path, place)| view.place_for(path) != *place) {
        return Err(Error::new(format!("mount {path:?}: the bundle's links lead away from it")));
    }
    Ok((view, home))
}

/// Refuses a key that is in the guest's `view`, or that the host keeps with what it protects.
pub fn check_keys(requests: &[MountRequest], view: &View) -> Result<()> {
    for request in requests {
        let MountKind::Encrypted { host, key: KeyRequest::File(key_file) } = &request.kind else {
            continue;
        };
        // A key that comes through a pipe has no path.
        let Ok(key) = key_file.canonicalize() else { continue };
        let fault = match view.place_of(&key) {
            Some(place) => format!("the guest could read its key, as {place:?}"),
            None if key.starts_with(find_host(request, host)?) => "its key is in the vault".into(),
            None => continue,
        };
        let error = Error::new(format!("mount {:?}: {fault}", request.path));
        return Err(error.at(request.location.clone()).help("keep the key outside every mount"));
    }
    Ok(())
}

/// Refuses what would have to be inside a vault before a guest has provided its key.
pub fn check_provisioned_vaults(view: &View, cwd: &Path) -> Result<()> {
    for (place, source) in view.iter() {
        let Source::Encrypted { key: KeySource::Provisioned(_), .. } = source else { continue };
        let others = view.iter().map(|(path, _)| path).filter(|path| *path != place);
        if let Some(inner) = others.chain([cwd]).find(|path| path.starts_with(place)) {
            let why = format!("{inner:?} cannot be reached until the guest has provided its key");
            return Err(Error::new(format!("mount {place:?}: {why}")));
        }
    }
    Ok(())
}

/// Service accounts have homes such as `/`, `/bin` and `/dev/null`, which must not be covered.
fn can_be_home(path: &Path, view: &View) -> bool {
    let normal = normalize(path);
    path.is_absolute()
        && normal.parent().is_some()
        && !normal.starts_with(engine::TREE)
        && matches!(
            view.mount_of(&normal),
            None | Some((_, Source::Tmpfs { .. } | Source::Outline(_)))
        )
}

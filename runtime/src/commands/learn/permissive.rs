//! The permissive policy of a learning run: what `run` would grant, plus the rest of the host.
//!
//! No read-only mount lies in a writable one, since Landlock alone could not enforce that. So the
//! host is mounted an entry of its root at a time, and `/etc` is read-only.

use std::fs;
use std::path::{Path, PathBuf};

use clathra_manifest::error::{Error, Result};
use clathra_manifest::paths::sorted_names;
use clathra_manifest::plan::{Plan, SYSTEM_DIRECTORIES};
use clathra_manifest::request::{MountKind, MountRequest, Request};
use clathra_manifest::text::reason;
use clathra_manifest::view::host_source;
use libos_base::engine;
use libos_base::policy::network::{Hosts, Network, Ports, Rule};
use libos_base::policy::{HostAccess, Source};

const ETC: &str = "/etc";
const KERNELS_OWN: [&str; 4] = ["/proc", "/sys", "/dev", engine::TREE];

/// Leaves `request` as it was.
pub fn permissive_plan(request: &mut Request) -> Result<Plan> {
    let mut mounts = rest_of_host(request.no_system)?;
    let added = mounts.len();
    mounts.append(&mut request.mounts);
    request.mounts = mounts;
    let plan = Plan::new(request);
    request.mounts.drain(..added);

    let mut plan = plan?;
    // As a mount of the request, it would take the place of the system view's files.
    if let (None, Ok(host)) = (plan.view.mount_of(ETC.as_ref()), fs::canonicalize(ETC)) {
        plan.view.insert(ETC.into(), host_source(&host, HostAccess::ReadOnly));
        plan.config.policy.mounts = plan.view.mounts();
    }
    // Of the system view the kernel would report only the mounts, and a bundle needs the files.
    for mount in &mut plan.config.policy.mounts {
        if let Source::Host { access: access @ HostAccess::System, .. } = &mut mount.source {
            *access = HostAccess::ReadOnly;
        }
    }
    // A socket on port 0 stays private, since only a rule for every port would let it out again.
    let any = |first| Rule { hosts: Hosts::Any, ports: Ports { first, last: u16::MAX } };
    let Network { listen, connect } = &mut plan.config.policy.network;
    listen.push(any(1));
    connect.insert(0, any(0));
    Ok(plan)
}

fn rest_of_host(no_system: bool) -> Result<Vec<MountRequest>> {
    let root = Path::new("/");
    let names = sorted_names(root);
    let names = names.map_err(|error| Error::new(format!("cannot list /: {}", reason(&error))))?;
    let system = SYSTEM_DIRECTORIES.iter().filter(|_| !no_system);
    let taken: Vec<_> = system.chain(&KERNELS_OWN).chain([&ETC]).map(Path::new).collect();
    let paths = names.iter().map(|name| root.join(name)).filter(|path| !taken.contains(&&**path));
    Ok(paths.filter_map(mount).collect())
}

fn mount(path: PathBuf) -> Option<MountRequest> {
    let kind = match path.symlink_metadata().ok()?.file_type() {
        kind if kind.is_symlink() => MountKind::Link(path.read_link().ok()?),
        kind if kind.is_dir() || kind.is_file() => MountKind::ReadWrite(path.clone()),
        _ => return None,
    };
    Some(MountRequest { path, kind, location: None })
}

//! The boot parameters, which tell a new sandbox's kernel what to run and what the host is like.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use clathra_protocol::monitor::{Boot, IMAGE, Root};
use libos_base::pal::Resources;
use libos_base::policy::Config;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{Errno, Result};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::isolation::Isolation;
use super::mode::LaunchMode;
use super::namespaces;
use super::streams::Streams;
use crate::addfd;
use crate::enclave_host::ENCLAVE_HOST_CALLS;
use crate::filter::{self, HOST_CALLS, METADATA_CALLS};
use crate::view::{HostMount, View};

/// The Landlock ABI that keeps signals inside a sandbox.
const LANDLOCK_SCOPES: u32 = 6;

pub(super) fn describe(
    mode: LaunchMode<'_>,
    config: &Config,
    view: &View,
    streams: &Streams,
    isolation: Isolation<'_>,
    landlock_abi: u32,
) -> Result<Boot> {
    let root = |(index, mount): (usize, &HostMount)| Root {
        directory: IMAGE + 1 + index as u32,
        file: (!mount.is_directory).then(|| match isolation.has_namespaces() {
            true => namespaces::slot(index).into_bytes(),
            false => mount.path.file_name().unwrap_or_default().as_bytes().to_vec(),
        }),
    };
    let may_signal = isolation.has_namespaces() || landlock_abi >= LANDLOCK_SCOPES;
    let is_enclave_host = matches!(mode, LaunchMode::EnclaveHost(_));
    let changes_metadata = isolation.has_namespaces() && !is_enclave_host && addfd::is_available();
    let more_calls = match () {
        () if is_enclave_host => ENCLAVE_HOST_CALLS,
        () if changes_metadata => METADATA_CALLS,
        () => &[],
    };
    let (container, arrival) = match mode {
        LaunchMode::Image | LaunchMode::EnclaveHost(_) => (None, None),
        LaunchMode::Container(config) => (Some(config.container.clone()), None),
        LaunchMode::Restored(arrival) => (None, Some(arrival.clone())),
    };
    Ok(Boot {
        config: config.clone(),
        container,
        arrival,
        roots: view.mounts.iter().enumerate().map(root).collect(),
        stdio: streams.flags,
        caller: isolation.user(),
        overflow: isolation.id_map().map(|id_map| id_map.overflow),
        may_signal,
        follows_no_links: isolation.has_namespaces(),
        changes_metadata,
        has_file_channels: !changes_metadata && !is_enclave_host,
        resources: resources(config.policy.limits.memory.unwrap_or(u64::MAX)),
        processors: processors()?,
        filter: filter::program(&[HOST_CALLS, more_calls], may_signal, changes_metadata),
    })
}

/// A file in memory that holds `message`, in postcard form.
pub fn in_file(message: &impl serde::Serialize) -> Result<OwnedFd> {
    let bytes = postcard::to_allocvec(message).expect("plain data can be serialized");
    let file = memfd_create(c"boot", MemfdFlags::CLOEXEC)?;
    match rustix::io::pwrite(&file, &bytes, 0)? {
        written if written == bytes.len() => Ok(file),
        _ => Err(Errno::NOSPC),
    }
}

/// The machine, as a guest that may use `memory` bytes is to see it.
fn resources(memory: u64) -> Resources {
    let host = rustix::system::sysinfo();
    let unit = u64::from(host.mem_unit);
    Resources {
        memory: memory.min(host.totalram * unit),
        free_memory: memory.min(host.freeram * unit),
        handles: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX),
    }
}

fn processors() -> Result<Vec<u32>> {
    let allowed = sched_getaffinity(None)?;
    let numbers = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number));
    Ok(numbers.take(allowed.count() as usize).map(|number| number as u32).collect())
}

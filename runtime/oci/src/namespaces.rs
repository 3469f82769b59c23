//! The namespaces of a container's monitor.
//!
//! The monitor makes every socket, so its network is the guest's. Its names and its IPC namespace are
//! for the other containers of a pod to join. A sandbox always has mounts and processes of its own.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use clathra_linux::container::{is_privileged, make_namespace};
use clathra_manifest::error::Result;
use libos_base::policy::network::{Hosts, Network, Ports, Rule};
use rustix::process::{getegid, geteuid};
use rustix::system::{setdomainname, sethostname, uname};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::config::{IdMapping, NamespaceKind as Kind, Spec};
use crate::errors::{cannot, refusal};

/// What a guest finds, once the monitor is in its namespaces.
pub struct Entered {
    pub network: Network,
    pub host_name: Vec<u8>,
    pub domain_name: Vec<u8>,
}

/// What the configuration asks for, of one kind.
#[derive(Clone, Copy, PartialEq)]
enum Choice<'a> {
    Callers,
    New,
    Join(&'a Path),
}

fn choice(spec: &Spec, kind: Kind) -> Choice<'_> {
    match spec.linux.namespaces.iter().find(|namespace| namespace.r#type == kind) {
        None => Choice::Callers,
        Some(namespace) if namespace.path.as_os_str().is_empty() => Choice::New,
        Some(namespace) => Choice::Join(&namespace.path),
    }
}

pub fn check(spec: &Spec) -> Result<()> {
    let linux = &spec.linux;
    for (index, namespace) in linux.namespaces.iter().enumerate() {
        let kind = namespace.r#type;
        if linux.namespaces[..index].iter().any(|earlier| earlier.r#type == kind) {
            return Err(refusal("linux.namespaces", format!("has {} twice", name(kind))));
        }
        if matches!(
            (kind, choice(spec, kind)),
            (Kind::Mount | Kind::Time | Kind::User, Choice::Join(_))
        ) {
            return Err(refusal("linux.namespaces", format!("joins a {} namespace", name(kind))));
        }
    }
    // The sandbox's own user namespace is like that.
    let is_caller = |map: &[IdMapping], id: u32, inside: u32| matches!(map, [one] if (one.inside, one.outside, one.size) == (inside, id, 1));
    let user = &spec.process.user;
    let is_possible = match choice(spec, Kind::User) {
        Choice::Callers => linux.uid_mappings.is_empty() && linux.gid_mappings.is_empty(),
        _ => {
            is_caller(&linux.uid_mappings, geteuid().as_raw(), user.uid)
                && is_caller(&linux.gid_mappings, getegid().as_raw(), user.gid)
        }
    };
    if !is_possible {
        return Err(refusal("linux.uidMappings", "and gidMappings ask for a user namespace")
            .help("Clathra can map only the caller, to the first process's user"));
    }
    if let Some(key) = linux.sysctl.keys().find(|key| !key.starts_with("net.")) {
        return Err(refusal("linux.sysctl", format!("has {key:?}"))
            .help("only net.* can be set: the other settings belong to Clathra's own kernel"));
    }
    Ok(())
}

fn name(kind: Kind) -> String {
    format!("{kind:?}").to_lowercase()
}

/// Whether the host is to know the sandbox by the IDs of its first process, and not by the caller's.
pub fn gives_own_ids(spec: &Spec) -> bool {
    is_privileged() && choice(spec, Kind::User) == Choice::Callers
}

/// Moves this process, which has one thread.
pub fn enter(spec: &Spec) -> Result<Entered> {
    let network = enter_network(spec)?;
    if is_privileged() {
        enter_one(spec, Kind::Ipc, LinkNameSpaceType::InterProcessCommunication)?;
        enter_one(spec, Kind::Uts, LinkNameSpaceType::HostNameAndNISDomainName)?;
    }
    let choose = |given: &str, present: &[u8]| {
        if given.is_empty() { present } else { given.as_bytes() }.to_vec()
    };
    let host_name = choose(&spec.hostname, uname().nodename().to_bytes());
    let domain_name = choose(&spec.domainname, uname().domainname().to_bytes());
    if is_privileged() && choice(spec, Kind::Uts) == Choice::New {
        sethostname(&host_name)
            .and_then(|()| setdomainname(&domain_name))
            .map_err(cannot("name the container"))?;
    }
    Ok(Entered { network, host_name, domain_name })
}

fn enter_network(spec: &Spec) -> Result<Network> {
    // With no rules, the kernel's private loopback is all that a new namespace would have.
    if choice(spec, Kind::Network) == Choice::New && !is_privileged() {
        return Ok(Network::default());
    }
    let identity = || fs::metadata("/proc/self/ns/net").map(|it| it.ino()).ok();
    let callers = identity();
    enter_one(spec, Kind::Network, LinkNameSpaceType::Network)?;
    for (key, value) in &spec.linux.sysctl {
        if identity() == callers {
            return Err(refusal(
                "linux.sysctl",
                format!("would set {key:?} on the host's network"),
            ));
        }
        // With no dot left in it, the path cannot climb.
        let path = format!("/proc/sys/{}", key.replace('.', "/"));
        fs::write(path, value).map_err(cannot(format!("set sysctl {key:?}")))?;
    }
    let all = vec![Rule { hosts: Hosts::Any, ports: Ports::ALL }];
    Ok(Network { listen: all.clone(), connect: all })
}

fn enter_one(spec: &Spec, kind: Kind, link: LinkNameSpaceType) -> Result<()> {
    match choice(spec, kind) {
        Choice::Callers => Ok(()),
        Choice::New => {
            make_namespace(link).map_err(cannot(format!("make a {} namespace", name(kind))))
        }
        Choice::Join(path) => File::open(path)
            .and_then(|file| Ok(move_into_link_name_space(file.as_fd(), Some(link))?))
            .map_err(cannot(format!("join the {} namespace {path:?}", name(kind)))),
    }
}

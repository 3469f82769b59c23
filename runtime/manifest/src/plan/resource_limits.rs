//! The resource limits that the first process inherits.

use libos_base::policy::ResourceLimit;
use rustix::process::{Resource, Rlimit, getrlimit};

use crate::request::Request;

/// The caller's other limits are about the host's descriptors, processes and addresses, of which a
/// guest has its own.
const INHERITED: [Resource; 4] =
    [Resource::Stack, Resource::Fsize, Resource::Cpu, Resource::Memlock];

pub fn choose(request: &Request) -> Vec<ResourceLimit> {
    let callers = INHERITED.into_iter().filter(|_| !request.is_to_be_signed());
    let callers = callers.map(|resource| (resource, getrlimit(resource)));
    let stack = |size| (Resource::Stack, Rlimit { current: Some(size), maximum: None });
    let limit = |(resource, Rlimit { current, maximum })| ResourceLimit {
        resource: resource as u32,
        soft: current.unwrap_or(u64::MAX),
        hard: maximum.unwrap_or(u64::MAX),
    };
    // Of two for one resource, the later counts.
    callers.chain(request.program.stack.map(stack)).map(limit).collect()
}

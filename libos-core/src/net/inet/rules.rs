//! The policy's network rules, as the kernel applies them: for right errors and explanations.
//!
//! Judging by a rule that names a host may wait for its look-up, so no lock is held meanwhile.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::loopback_like;
use crate::abi::{Errno, Result};
use crate::net::interfaces::is_own;
use crate::pal::{Resolved, host_io};
use crate::policy::Refusal;
use crate::policy::network::Network;
use crate::process::Task;

pub fn resolve(task: &Task, name: &str) -> Result<Resolved> {
    task.block_on_host(|| host_io().resolve(name))
}

/// Asks `question` of the rules. A name that cannot be looked up stands for nothing.
fn judge(
    task: &Task,
    question: impl FnOnce(&Network, &mut dyn FnMut(&str, IpAddr) -> bool) -> bool,
) -> Result<bool> {
    let mut was_interrupted = false;
    let is_allowed = question(&task.kernel.config.policy.network, &mut |name, ip| {
        let resolved = resolve(task, name);
        was_interrupted |= matches!(resolved, Err(Errno::RESTART));
        resolved.is_ok_and(|resolved| resolved.includes(ip))
    });
    if was_interrupted { Err(Errno::RESTART) } else { Ok(is_allowed) }
}

pub fn may_connect(task: &Task, peer: SocketAddr) -> Result<bool> {
    judge(task, |rules, is_named| rules.allows_connect(peer, is_named))
}

fn may_listen(task: &Task, local: SocketAddr) -> Result<bool> {
    judge(task, |rules, is_named| rules.allows_listen(local, is_named))
}

/// The address at which the host sees a socket that binds to `address`, if it sees it at all.
///
/// A wildcard that no rule covers is narrowed to the widest part of it that one does.
pub fn exposure(task: &Task, address: SocketAddr, takes_ipv4: bool) -> Result<Option<SocketAddr>> {
    if may_listen(task, address)? {
        return Ok(Some(address));
    }
    let ip = address.ip();
    if !ip.is_unspecified() {
        let refusal = || refuse(task, Refusal::Listen(address));
        return if is_own(ip) { Ok(None) } else { Err(refusal()) };
    }
    let in_ipv4 = [Ipv4Addr::UNSPECIFIED, Ipv4Addr::LOCALHOST].map(IpAddr::from);
    for part in in_ipv4.into_iter().filter(|_| takes_ipv4).chain([loopback_like(ip)]) {
        let narrowed = SocketAddr::new(part, address.port());
        if may_listen(task, narrowed)? {
            return Ok(Some(narrowed));
        }
    }
    if address.port() != 0 {
        task.kernel.explain(|| Refusal::Listen(address));
    }
    Ok(None)
}

/// Explains `refusal`, and gives the error for it.
pub fn refuse(task: &Task, refusal: Refusal) -> Errno {
    task.kernel.explain(|| refusal);
    Errno::ACCES
}

//! A sandbox as a container: made first and started later, and controlled through a socket.
//!
//! A caller that is root on the host gives it `Rights` in place of a user namespace, so that the
//! files of an image keep their several owners. The monitor then keeps no more than those itself.

mod client;
mod host;

use std::os::fd::OwnedFd;
use std::path::Path;

use libos_base::pal::{Outcome, Report};
use libos_base::policy::Config;
use libos_base::policy::container::Container;
use rustix::net::{self, SocketAddrUnix, SocketFlags};

pub use self::client::Connection;
pub use self::host::{close_inherited, fork, is_privileged, make_namespace};
use crate::channel::socket;
use crate::launch::{ContainerConfig, Launcher, Streams};
pub use crate::monitor::Caller;
use crate::privilege::Rights;
use crate::{Error, add_engine, monitor};

/// What a monitor asks of the host on a sandbox's behalf.
pub const MONITOR_CALLS: [&str; 10] = [
    "socket",
    "bind",
    "listen",
    "connect",
    "fchmodat",
    "fchownat",
    "utimensat",
    "mknodat",
    "setxattr",
    "removexattr",
];

/// What to run.
pub struct Plan {
    pub config: Config,
    /// The backend sets `host_capabilities`.
    pub container: Container,
    /// Whether the host is to know the sandbox by its first process's IDs. The caller must then be
    /// [privileged](is_privileged), and [apart](fork).
    pub has_own_ids: bool,
    /// Whether the caller is in a cgroup that enforces the policy's limits.
    pub has_cgroup: bool,
}

/// Where commands for a container arrive.
pub struct Listener(OwnedFd);

impl Listener {
    /// Anyone who can reach `path` can control the container.
    pub fn at(path: &Path) -> std::io::Result<Self> {
        let socket = socket(SocketFlags::NONBLOCK)?;
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        net::listen(&socket, libc::SOMAXCONN)?;
        Ok(Self(socket))
    }
}

/// As [`run`](crate::run), in a process that has one thread and nothing else to do. `ready` is
/// called once the first process waits to begin. There is no cache of compiled wasm.
pub fn run(plan: Plan, listener: Listener, ready: impl FnOnce()) -> Result<Outcome, Error> {
    let Plan { mut config, mut container, has_own_ids, has_cgroup } = plan;
    let streams = Streams::inherited().map_err(Error::host("pass on the standard streams"))?;
    let caller = Caller::attach().map_err(Error::host("watch for signals"))?;
    add_engine(&mut config);
    let rights = has_own_ids.then(|| Rights::of(&container.role));
    container.host_capabilities = rights.as_ref().map(|rights| rights.in_sandbox().bits());

    let container_config = ContainerConfig { container, rights, has_cgroup };
    let launcher = Launcher::for_this_host()?;
    let monitor =
        monitor::start_container(launcher, &config, streams, &container_config, listener.0)?;
    let mut ready = Some(ready);
    let mut take =
        |report| ready.take_if(|_| matches!(report, Report::Ready)).map_or((), |it| it());
    Ok(monitor.serve(Some(&caller), &mut take)?.outcome)
}

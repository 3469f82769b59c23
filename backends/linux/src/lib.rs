//! Clathra's Linux backend: the launcher and the reference monitor.
//!
//! [`run`] confines a new process, executes the picoprocess image in it, and then serves it as its
//! monitor until it ends. A guest shares its address space with the kernel, so everything here
//! assumes that the guest has taken the kernel over.

mod cache;
mod engine;
mod error;
mod features;
mod filter;
mod launch;
mod limits;
mod monitor;
mod privilege;
#[cfg(any(test, feature = "puppet"))]
pub mod puppet;
#[cfg(test)]
mod tests;
mod view;

use libos_core::pal::{Outcome, Report};
use libos_core::policy::Config;
pub use native_pal::protocol::Statistics;

use crate::cache::Cache;
use crate::engine::Engine;
pub use crate::error::Error;
pub use crate::features::{HostFeatures, NAMESPACES_VARIABLE, Namespaces, probe};
pub use crate::filter::{HOST_CALLS, HostCall};
use crate::launch::{Launcher, Streams};
pub use crate::limits::CGROUP_VARIABLE;
use crate::monitor::{Caller, Monitor};

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The backend adds the wasm engine's mounts, and sets `engine`.
    pub config: Config,
}

/// A sandbox that is over.
#[derive(Clone, Debug)]
pub struct Finished {
    pub outcome: Outcome,
    /// All zero if the sandbox died before it could send them.
    pub statistics: Statistics,
}

/// Runs a sandbox to its end, on the caller's standard streams.
///
/// `report` gets each [`Report::Trace`] and [`Report::Refused`]. The signals that are passed on to
/// the guest stay blocked in the calling thread meanwhile; any other thread must block them too.
///
/// The calling thread comes under the monitor's seccomp filter, and stays there.
pub fn run(sandbox: Sandbox, report: &mut dyn FnMut(Report)) -> Result<Finished, Error> {
    let Sandbox { mut config } = sandbox;
    let streams = Streams::inherited().map_err(Error::host("pass on the standard streams"))?;
    let caller = Caller::attach().map_err(Error::host("watch for signals"))?;
    let launcher = Launcher::for_this_host()?;

    let engine = Engine::find();
    if let Some(engine) = &engine {
        engine.add_to(&mut config);
    }
    let cache = engine.and_then(|engine| Cache::open(engine, launcher, config.policy.limits));
    Monitor::start(launcher, &config, streams, cache)?.serve(Some(&caller), report)
}

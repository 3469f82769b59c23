//! Clathra's Linux backend: the launcher and the reference monitor.
//!
//! [`run`] confines a new process, executes the picoprocess image in it, and then serves it as its
//! monitor until it ends. A guest shares its address space with the kernel, so everything here
//! assumes that the guest has taken the kernel over. [`run_enclave_host`] does the same for the
//! host of an enclave.

mod addfd;
pub mod bpf;
mod cache;
pub mod cgroup;
mod channel;
pub mod checkpoint;
pub mod container;
pub mod enclave_host;
mod engine;
mod error;
mod features;
mod filter;
mod launch;
mod limits;
mod monitor;
mod privilege;
mod process_group;
mod seccomp;
mod settings;
mod terminal;
#[cfg(any(test, feature = "test-kernel"))]
pub mod test_kernel;
#[cfg(test)]
mod tests;
mod view;

use std::cell::Cell;
use std::convert::Infallible;
use std::{panic, thread};

pub use clathra_protocol::monitor::Statistics;
use libos_base::pal::Report;
use libos_base::policy::Config;

pub use crate::cgroup::CGROUP_VARIABLE;
pub use crate::enclave_host::EnclaveHost;
use crate::engine::Engine;
pub use crate::engine::add_engine;
pub use crate::error::Error;
pub use crate::features::{HostFeatures, Namespaces, probe};
pub use crate::filter::{HOST_CALLS, HostCall};
use crate::launch::{Launcher, Streams};
pub use crate::limits::deadline;
use crate::monitor::{Caller, Monitor};
pub use crate::monitor::{Finished, Quoter, fill_cache, precompile};
pub use crate::settings::NAMESPACES_VARIABLE;

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The backend adds the wasm engine's mounts, and sets `engine`.
    pub config: Config,
}

/// Runs a sandbox to its end, on the caller's standard streams.
///
/// `report` gets each [`Report`] that the configuration asks for. The signals that are passed on to
/// the guest stay blocked in the calling thread meanwhile; any other thread must block them too.
///
/// The calling thread comes under the monitor's seccomp filter, and stays there.
pub fn run(sandbox: Sandbox, report: &mut dyn FnMut(Report)) -> Result<Finished, Error> {
    run_movable(sandbox, None, None, report)
}

/// As [`run`], for a sandbox that is restored from an `image`, or that has a `name` for
/// checkpoints.
pub fn run_movable(
    sandbox: Sandbox,
    image: Option<checkpoint::Image>,
    name: Option<checkpoint::Name>,
    report: &mut dyn FnMut(Report),
) -> Result<Finished, Error> {
    let Sandbox { mut config } = sandbox;
    let streams = Streams::inherited().map_err(Error::host("pass on the standard streams"))?;
    let caller = Caller::attach().map_err(Error::host("watch for signals"))?;
    let launcher = Launcher::for_this_host()?;

    let engine = Engine::find();
    if let Some(engine) = &engine {
        engine.add_to(&mut config);
    }
    monitor::start_movable(launcher, engine, &config, streams, image, name)?
        .serve(Some(&caller), report)
}

/// As [`run`], on a thread of its own, for a caller who must stay out of the monitor's filter. The
/// signals stay blocked afterwards, so that none cuts short what that caller has left to do.
pub fn run_apart(
    sandbox: Sandbox,
    report: &mut (dyn FnMut(Report) + Send),
) -> Result<Finished, Error> {
    Caller::block_signals();
    thread::scope(|scope| {
        let monitor = thread::Builder::new().spawn_scoped(scope, || run(sandbox, report));
        let monitor = monitor.map_err(Error::host("start the monitor's thread"))?;
        monitor.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
    })
}

/// As [`run`], but the sandbox is an [`enclave_host`]: a copy of the caller, which must have one
/// thread, that calls `body`. It has no wasm cache, nor an engine but by [`add_engine`]. The
/// `quoter` serves [`enclave_host::quote`].
pub fn run_enclave_host(
    config: Config,
    quoter: Option<Quoter>,
    report: &mut dyn FnMut(Report),
    body: impl FnOnce(EnclaveHost) -> Infallible,
) -> Result<Finished, Error> {
    let streams = Streams::inherited().map_err(Error::host("pass on the standard streams"))?;
    let caller = Caller::attach().map_err(Error::host("watch for signals"))?;
    start_enclave_host(Launcher::for_this_host()?, &config, streams, quoter, body)?
        .serve(Some(&caller), report)
}

fn start_enclave_host(
    launcher: Launcher,
    config: &Config,
    streams: Streams,
    quoter: Option<Quoter>,
    body: impl FnOnce(EnclaveHost) -> Infallible,
) -> Result<Monitor, Error> {
    // rustix finds the vDSO at its first need, by means that a sandbox lacks.
    rustix::param::page_size();
    // Each try at a launch makes a copy, which has its own to take.
    let body = Cell::new(Some(body));
    // SAFETY: this is called in the copy, once the launcher has arranged its descriptors.
    let start = || unsafe { enclave_host::start(body.take().expect("a copy starts once")) };
    monitor::start_enclave_host(launcher, config, streams, quoter, &start)
}

//! Launches each kind of sandbox, and gives its monitor the [`Mode`] for that kind.

use std::convert::Infallible;
use std::os::fd::OwnedFd;

use libos_base::pal::{Command, Outcome, Report};
use libos_base::policy::Config;

use super::checkpoints::Checkpoints;
use super::child_sandboxes::{ChildSandbox, ChildSandboxConfig, ChildSandboxes};
use super::compiler::compiler;
use super::control::Control;
use super::enclaves::{Enclaves, Quoter};
use super::event_loop::Monitor;
use super::mode::{Mode, Origin};
use super::sandbox::Sandbox;
use crate::Error;
use crate::cache::{Cache, CacheAccess};
use crate::checkpoint::{Image, Name};
use crate::engine::Engine;
use crate::launch::{ContainerConfig, LaunchMode, Launcher, Streams};

/// Launches a sandbox that can split. It is restored from `image`, if there is one.
pub fn start_movable(
    launcher: Launcher,
    engine: Option<Engine>,
    config: &Config,
    streams: Streams,
    image: Option<Image>,
    name: Option<Name>,
) -> Result<Monitor, Error> {
    let child_config = ChildSandboxConfig::first(launcher, engine, run_child);
    let origin = name.map(Checkpoints::new).map_or(Origin::Unnamed, Origin::Named);
    start_from(origin, child_config, config, streams, image)
}

fn run_child(child: ChildSandbox, report: &mut dyn FnMut(Report)) -> Result<Outcome, Error> {
    let ChildSandbox { parent, child_config, config, streams, image } = child;
    let monitor = start_from(Origin::Parent(parent), child_config, &config, streams, Some(image))?;
    Ok(monitor.serve(None, report)?.outcome)
}

fn start_from(
    origin: Origin,
    child_config: ChildSandboxConfig,
    config: &Config,
    streams: Streams,
    image: Option<Image>,
) -> Result<Monitor, Error> {
    let launcher = child_config.launcher;
    let open_cache = |engine| Cache::open(compiler(engine, launcher), config.policy.limits);
    let mut cache = child_config.engine.clone().and_then(open_cache).map(CacheAccess::new);
    let spare = streams.only([true; 3]).map_err(Error::host("pass on the standard streams"))?;
    let arrival = image.as_ref().map(Image::arrival);
    let launch_mode = arrival.as_ref().map_or(LaunchMode::Image, LaunchMode::Restored);
    let sandbox = Sandbox::launch(launcher, launch_mode, config, streams, cache.as_mut())?;
    for file in image.iter().flat_map(Image::files) {
        let sent = sandbox.events.try_send(&Command::Take, &[file]);
        sent.map_err(Error::host("hand over the checkpoint"))?;
    }
    let (pid, lent_memory) = (sandbox.process.pid(), sandbox.watchdog.lent_memory.clone());
    let children = Box::new(ChildSandboxes::new(child_config, config, spare, pid, lent_memory));
    Ok(Monitor::new(sandbox, Mode::Movable { children, origin, cache }))
}

/// Launches a sandbox that is a copy of this process, which has one thread, and calls `body`.
pub fn start_enclave_host(
    launcher: Launcher,
    config: &Config,
    streams: Streams,
    quoter: Option<Quoter>,
    body: &dyn Fn() -> Infallible,
) -> Result<Monitor, Error> {
    let sandbox = Sandbox::launch(launcher, LaunchMode::EnclaveHost(body), config, streams, None)?;
    let enclaves = Enclaves::new(quoter).map_err(Error::host("start a thread for quotes"))?;
    Ok(Monitor::new(sandbox, Mode::EnclaveHost(enclaves)))
}

/// Launches a container, whose commands come from those who connect to `listener`.
pub fn start_container(
    launcher: Launcher,
    config: &Config,
    streams: Streams,
    container_config: &ContainerConfig,
    listener: OwnedFd,
) -> Result<Monitor, Error> {
    let launch_mode = LaunchMode::Container(container_config);
    let sandbox = Sandbox::launch(launcher, launch_mode, config, streams, None)?;
    Ok(Monitor::new(sandbox, Mode::Container(Control::new(listener))))
}

/// Launches a test kernel that cannot split.
#[cfg(any(test, feature = "test-kernel"))]
pub fn start_test_kernel(
    launcher: Launcher,
    config: &Config,
    streams: Streams,
    cache: Option<Cache>,
) -> Result<Monitor, Error> {
    let mut cache = cache.map(CacheAccess::new);
    let sandbox = Sandbox::launch(launcher, LaunchMode::Image, config, streams, cache.as_mut())?;
    Ok(Monitor::new(sandbox, Mode::TestKernel(cache)))
}

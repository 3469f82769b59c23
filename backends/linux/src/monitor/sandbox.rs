//! What a monitor holds of a running sandbox of any kind: its processes, channels, files and
//! sockets.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use libos_base::abi::signal::Signal;
use libos_base::pal::Command;
use libos_base::policy::Config;
use rustix::process::{self, Pid, kill_process_group};
use rustix::thread::CapabilitySet;

use super::caller::{Caller, Stop};
use super::file_workers::FileWorkers;
use super::files::Files;
use super::mounted_files::MountedFiles;
use super::network::Sockets;
use crate::Error;
use crate::addfd::ForeignDescriptors;
use crate::cache::CacheAccess;
use crate::cgroup::SandboxCgroup;
use crate::channel::Channel;
use crate::launch::{
    DeathSignal, Isolation, LaunchMode, Launcher, Process, Running, Streams, leave_host_root,
};
use crate::limits::{PidMap, Watchdog};
use crate::view::View;

/// Dropping it kills the sandbox.
pub struct Sandbox {
    /// These three must be dropped in this order.
    pub watchdog: Watchdog,
    pub process: Process,
    pub cgroup: Option<SandboxCgroup>,
    _death_signal: DeathSignal,
    pub events: Arc<Channel>,
    /// The prompt calls, and the slow ones. The difference matters only to the sandbox.
    pub calls: [Arc<Channel>; 2],
    pub foreign: Option<Arc<ForeignDescriptors>>,
    pub files: Arc<Files>,
    pub file_workers: FileWorkers,
    pub sockets: Sockets,
    pub pids: PidMap,
}

impl Sandbox {
    /// The sandbox is kept out of the `cache` if that can be done, and otherwise that is kept
    /// empty.
    pub fn launch(
        launcher: Launcher,
        launch_mode: LaunchMode<'_>,
        config: &Config,
        streams: Streams,
        mut cache: Option<&mut CacheAccess>,
    ) -> Result<Self, Error> {
        let mut view = View::open(&config.policy)?;
        if let Some(cache) = &cache {
            view.cover(cache.directory());
        }
        let mut prepare = |namespaces| {
            let Some(cache) = &mut cache else { return Ok(()) };
            let is_exposed = view.exposes(cache.directory(), namespaces);
            cache.set_exposed(is_exposed).map_err(Error::host("empty the wasm cache"))
        };
        let Running {
            process,
            channels,
            file_channels,
            isolation,
            changes_metadata,
            death_signal,
            cgroup,
        } = launcher.launch(launch_mode, config, &view, streams, &mut prepare)?;
        let mut capabilities = CapabilitySet::empty();
        if let Isolation::HostUser(rights) = isolation {
            // Before the watchdog's thread starts, which would keep what this one gives up.
            capabilities = rights.capabilities;
            leave_host_root().map_err(Error::host("leave the host's files"))?;
            rights.assume(capabilities).map_err(Error::host("become the container's user"))?;
        }
        let foreign = changes_metadata.then(Arc::default);
        let [events, calls, slow_calls] =
            channels.map(|socket| Arc::new(Channel::to_sandbox(socket, foreign.clone())));
        let kill_guests = config.policy.has_vault().then(|| {
            let events = events.clone();
            Box::new(move || events.send(&Command::SignalAll(Signal::KILL), None)) as _
        });
        let mounted_files = match launch_mode {
            // An engine's bind mounts stay with their first files.
            LaunchMode::Container(_) => MountedFiles::default(),
            _ => MountedFiles::new(&view),
        };
        let pidfd =
            process.as_fd().try_clone_to_owned().map_err(Error::host("watch the sandbox"))?;
        let files = Arc::new(Files::new(view, pidfd, mounted_files, isolation, capabilities));
        let file_channels = file_channels.into_iter().map(Channel::new).map(Arc::new).collect();
        let limits = launch_mode.host_limits(config.policy.limits);
        Ok(Self {
            watchdog: Watchdog::start(process.pid(), limits, kill_guests)
                .map_err(Error::host("watch the sandbox's limits"))?,
            pids: PidMap::new(process.pid()),
            process,
            cgroup,
            _death_signal: death_signal,
            file_workers: FileWorkers::new(file_channels, files.clone(), events.clone()),
            events,
            calls: [calls, slow_calls],
            foreign,
            files,
            sockets: Sockets::new(&config.policy.network, &config.inherited),
        })
    }

    pub fn channels(&self) -> [&Channel; 3] {
        [&self.events, &self.calls[0], &self.calls[1]]
    }

    /// Stops this process as the caller's job. The watchdog stops too, so a sandbox whose memory it
    /// watches must not run meanwhile.
    pub fn stop_as_job(&self, caller: &Caller) -> io::Result<()> {
        let signal_sandbox = |signal| match self.watchdog.watches_memory {
            true => kill_process_group(self.process.pid(), signal),
            false => Ok(()),
        };
        if !caller.has_job_control() {
            return Ok(());
        }
        signal_sandbox(process::Signal::STOP)?;
        let stopped = caller.stop_until(self.channels().map(AsFd::as_fd), self.watchdog.deadline);
        signal_sandbox(process::Signal::CONT)?;
        // The reader that stopped must try again, and will now be told that it cannot read.
        if stopped? == Stop::Declined {
            self.events.send(&Command::TerminalSignal(Signal::CONT), None);
        }
        Ok(())
    }

    /// Signals a thread, if it is one of the sandbox's.
    pub fn signal(&self, pid: i32, tid: i32, signal: i32) {
        if Pid::from_raw(pid.max(0)).is_some_and(|pid| self.process.leads(pid)) {
            // SAFETY: the call takes no pointer. The host checks that `tid` is a thread of `pid`.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
        }
    }
}

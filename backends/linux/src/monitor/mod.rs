//! The reference monitor: stays outside a sandbox, and does for it what the host kernel cannot
//! judge.
//!
//! It trusts no message, and never waits for the sandbox but in its one `poll`. Work that may take
//! long is handed, with a [`Responder`], to another thread.

mod caller;
mod channel;
mod checkpoints;
mod child_sandboxes;
mod control;
mod enclaves;
mod files;
mod filter;
mod in_view;
mod keyboard;
mod mounted_files;
mod network;

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use clathra_protocol::monitor::{Answer, Call, KICK, MAX_CALL, Notice, Request, Statistics};
use host_os::{inotify, metadata};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, Outcome, Report};
use libos_base::policy::{Config, Limit};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{self, Pid, WaitIdStatus, kill_process_group};
use rustix::thread::CapabilitySet;

pub use self::caller::Caller;
use self::caller::Stop;
pub use self::channel::{Channel, Received, Responder};
use self::checkpoints::Checkpoints;
pub use self::child_sandboxes::ChildSandboxConfig;
use self::child_sandboxes::ChildSandboxes;
use self::control::Control;
use self::enclaves::Enclaves;
pub use self::enclaves::Quoter;
use self::files::Files;
use self::filter::Duties;
pub use self::keyboard::{reads_keyboard, without_input};
use self::mounted_files::MountedFiles;
use self::network::Sockets;
use crate::cache::{self, Cache};
use crate::checkpoint::{Image, Name};
use crate::launch::{
    ContainerConfig, LaunchMode, Launcher, Lifeline, Process, Running, Streams, retreat,
};
use crate::limits::{Census, Cgroup, Watchdog};
use crate::view::View;
use crate::{Error, Finished};

/// How long killed picoprocesses get to let go of their files, where no namespace waits for them.
const LAST_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub struct Monitor {
    /// These three must be dropped in this order.
    watchdog: Watchdog,
    process: Process,
    cgroup: Option<Cgroup>,
    _lifeline: Lifeline,
    events: Arc<Channel>,
    /// The prompt calls, and the slow ones. The difference matters only to the sandbox.
    calls: [Arc<Channel>; 2],
    buffer: Vec<u8>,
    files: Files,
    sockets: Sockets,
    census: Census,
    cache: Option<Arc<Cache>>,
    /// Present for an enclave host.
    enclaves: Option<Enclaves>,
    /// Present for a container.
    control: Option<Control>,
    /// Present for a sandbox that has a name.
    checkpoints: Option<Checkpoints>,
    /// Present for one that may split.
    child_sandboxes: Option<ChildSandboxes>,
    /// Present for one that has split from another, and ends when that lets go of it.
    tether: Option<Arc<Channel>>,
    /// Keeps empty a cache that the sandbox can see.
    _embargo: Option<cache::Lock>,
    duties: Duties,
    statistics: Statistics,
    outcome: Option<Outcome>,
}

/// What needs attention.
struct Ready {
    events: bool,
    calls: [bool; 2],
    signals: bool,
    control: bool,
    /// Picoprocess 0 has ended, or a channel has been shut.
    gone: bool,
}

impl Monitor {
    /// Launches a sandbox. It gets the `cache` only if it can be kept out of it.
    pub fn start(
        launcher: Launcher,
        config: &Config,
        streams: Streams,
        cache: Option<Cache>,
    ) -> Result<Self, Error> {
        Self::launch(launcher, LaunchMode::Image, config, streams, cache)
    }

    /// Launches a sandbox that may split, and that goes on from `image` if there is one.
    pub fn start_movable(
        child_config: ChildSandboxConfig,
        config: &Config,
        streams: Streams,
        image: Option<Image>,
        name: Option<Name>,
    ) -> Result<Self, Error> {
        let ChildSandboxConfig { launcher, ref engine, ref tether, .. } = child_config;
        let cache = engine.clone().and_then(|it| Cache::open(it, launcher, config.policy.limits));
        let spare = streams.only([true; 3]).map_err(Error::host("pass on the standard streams"))?;
        let arrival = image.as_ref().map(Image::arrival);
        let launch_mode = arrival.as_ref().map_or(LaunchMode::Image, LaunchMode::Restored);
        let monitor = Self::launch(launcher, launch_mode, config, streams, cache)?;
        for file in image.iter().flat_map(Image::files) {
            let sent = monitor.events.try_send(&Command::Take, &[file]);
            sent.map_err(Error::host("hand over the checkpoint"))?;
        }
        let (tether, lent) = (tether.clone(), monitor.watchdog.lent_memory.clone());
        Ok(Self {
            child_sandboxes: Some(ChildSandboxes::new(
                child_config,
                config,
                spare,
                monitor.process.pid(),
                lent,
            )),
            duties: Duties { launches: true, takes_commands: name.is_some(), ..monitor.duties },
            checkpoints: name.map(Checkpoints::new),
            tether,
            ..monitor
        })
    }

    /// Launches a sandbox that is a copy of this process, which has one thread, and calls `body`.
    pub fn start_enclave_host(
        launcher: Launcher,
        config: &Config,
        streams: Streams,
        quoter: Option<Quoter>,
        body: &dyn Fn() -> Infallible,
    ) -> Result<Self, Error> {
        let monitor = Self::launch(launcher, LaunchMode::EnclaveHost(body), config, streams, None)?;
        let enclaves = Enclaves::new(quoter).map_err(Error::host("start a thread for quotes"))?;
        Ok(Self { enclaves: Some(enclaves), ..monitor })
    }

    /// Launches a container, whose commands come from those who connect to `listener`.
    pub fn start_container(
        launcher: Launcher,
        config: &Config,
        streams: Streams,
        container_config: &ContainerConfig,
        listener: OwnedFd,
    ) -> Result<Self, Error> {
        let monitor =
            Self::launch(launcher, LaunchMode::Container(container_config), config, streams, None)?;
        let duties = Duties { takes_commands: true, ..monitor.duties };
        Ok(Self { control: Some(Control::new(listener)), duties, ..monitor })
    }

    fn launch(
        launcher: Launcher,
        launch_mode: LaunchMode<'_>,
        config: &Config,
        streams: Streams,
        cache: Option<Cache>,
    ) -> Result<Self, Error> {
        let mut view = View::open(&config.policy)?;
        if let Some(cache) = &cache {
            view.cover(cache.directory());
        }
        let mut embargo = None;
        let mut prepare = |namespaces| {
            let exposed = cache.as_ref().filter(|it| view.exposes(it.directory(), namespaces));
            embargo = exposed
                .map(Cache::embargo)
                .transpose()
                .map_err(Error::host("empty the wasm cache"))?;
            Ok(())
        };
        let Running { process, channels, identity, lifeline, cgroup } =
            launcher.launch(launch_mode, config, &view, streams, &mut prepare)?;
        let mut capabilities = CapabilitySet::empty();
        if let Some(rights) = launch_mode.rights() {
            // Before the watchdog's thread starts, which would keep what this one gives up.
            capabilities = rights.capabilities;
            retreat().map_err(Error::host("leave the host's files"))?;
            rights.assume(capabilities).map_err(Error::host("become the container's user"))?;
        }
        let [events, calls, slow_calls] = channels;
        let events = Arc::new(Channel::new(events));
        let kill_guests = config.policy.has_vault().then(|| {
            let events = events.clone();
            Box::new(move || events.send(&Command::SignalAll(Signal::KILL), None)) as _
        });
        let mounted_files = match launch_mode {
            // An engine's bind mounts stay with their first files.
            LaunchMode::Container(_) => MountedFiles::default(),
            _ => MountedFiles::new(&view),
        };
        let cache = cache.filter(|_| embargo.is_none());
        let resolves_names = config.policy.network.names().next().is_some();
        Ok(Self {
            watchdog: Watchdog::post(
                process.pid(),
                launch_mode.host_limits(config.policy.limits),
                kill_guests,
            )
            .map_err(Error::host("watch the sandbox's limits"))?,
            census: Census::new(process.pid()),
            process,
            cgroup,
            _lifeline: lifeline,
            events,
            calls: [calls, slow_calls].map(|socket| Arc::new(Channel::new(socket))),
            buffer: vec![0; MAX_CALL],
            files: Files::new(view, mounted_files, identity, capabilities),
            sockets: Sockets::new(&config.policy.network, &config.inherited),
            duties: Duties { launches: cache.is_some(), resolves_names, takes_commands: false },
            cache: cache.map(Arc::new),
            enclaves: None,
            control: None,
            checkpoints: None,
            child_sandboxes: None,
            tether: None,
            _embargo: embargo,
            statistics: Statistics::default(),
            outcome: None,
        })
    }

    #[cfg(any(test, feature = "test-kernel"))]
    pub fn sandbox(&self) -> Pid {
        self.process.pid()
    }

    /// Serves the sandbox until it is over. With a `caller`, the sandbox is that caller's job: it
    /// gets its signals, and can stop it. This thread comes under the monitor's filter.
    pub fn serve(
        mut self,
        caller: Option<&Caller>,
        report: &mut dyn FnMut(Report),
    ) -> Result<Finished, Error> {
        filter::install(self.duties).map_err(Error::host("confine the monitor"))?;
        while self.outcome.is_none() {
            let ready = self.wait(caller).map_err(Error::host("wait for the sandbox"))?;
            if ready.gone {
                break;
            }
            if ready.events {
                self.take_notice(caller, report);
            }
            for index in (0..self.calls.len()).filter(|&index| ready.calls[index]) {
                self.take_call(index, caller);
            }
            if let Some(control) = self.control.as_mut().filter(|_| ready.control) {
                control.relay(&self.events);
            }
            if let Some(checkpoints) = self.checkpoints.as_mut().filter(|_| ready.control)
                && checkpoints.attend(&self.events)
            {
                self.outcome.get_or_insert(Outcome::Saved);
            }
            if let Some(caller) = caller.filter(|_| ready.signals) {
                caller.commands().for_each(|command| self.events.send(&command, None));
            }
        }

        let killed_for = self.watchdog.dismiss();
        // Waiting costs about a millisecond. Without it the caller's next command could meet the
        // sandbox's locks, or its last write, and a host with no reaper would collect zombies.
        let status = self.process.end();
        self.events.wait_for_hangup(&LAST_WAIT);
        drop(self.child_sandboxes.take());
        // The sandbox may have said why it ended just before it did.
        while self.outcome.is_none() && self.take_notice(None, report) {}
        let starved = self.cgroup.as_ref().is_some_and(Cgroup::ran_out_of_memory);
        let outcome = match killed_for.or(starved.then_some(Limit::Memory)) {
            Some(limit) if !matches!(self.outcome, Some(Outcome::Unsaved(_))) => {
                Outcome::Exceeded(limit)
            }
            _ => self.outcome.unwrap_or_else(|| unannounced(status)),
        };
        if let Some(caller) = caller {
            caller.tidy_after(&outcome);
        }
        Ok(Finished { outcome, statistics: self.statistics })
    }

    fn wait(&self, caller: Option<&Caller>) -> rustix::io::Result<Ready> {
        let [events, calls, slow_calls] = self.channels().map(AsFd::as_fd);
        let process = self.process.as_fd();
        let superior = caller.map(AsFd::as_fd).or(self.tether.as_deref().map(AsFd::as_fd));
        let fixed = [events, calls, slow_calls, process, superior.unwrap_or(process)];
        let mut watched: Vec<_> = (fixed.into_iter())
            .chain(self.control.iter().flat_map(Control::sources))
            .chain(self.checkpoints.iter().filter_map(Checkpoints::source))
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN | PollFlags::RDHUP))
            .collect();
        retry_on_intr(|| poll(&mut watched, None))?;

        let (own, clients) = watched.split_at(fixed.len());
        let is_ready = |source: &PollFd<'_>| !source.revents().is_empty();
        let hangup = own.iter().any(|source| source.revents().contains(PollFlags::RDHUP));
        let [events, calls, slow_calls, ended, signals] =
            std::array::from_fn(|index| is_ready(&own[index]));
        let control = clients.iter().any(is_ready);
        let gone = ended || hangup || (signals && self.tether.is_some());
        Ok(Ready { events, calls: [calls, slow_calls], signals, control, gone })
    }

    fn channels(&self) -> [&Channel; 3] {
        [&self.events, &self.calls[0], &self.calls[1]]
    }

    /// Returns whether there was one.
    fn take_notice(&mut self, caller: Option<&Caller>, report: &mut dyn FnMut(Report)) -> bool {
        match self.events.receive(&mut self.buffer) {
            Received::Nothing => return false,
            Received::Malformed => self.give_up(),
            Received::Message(notice, _) => match notice {
                Notice::Report(Report::Ended(outcome)) => self.outcome = Some(outcome),
                Notice::Report(Report::Stopped) => {
                    // A container is no shell's job.
                    if let Some(caller) = caller.filter(|_| self.control.is_none()) {
                        // If this fails, the caller's shell only misses the stop.
                        let _ = self.stop(caller);
                    }
                }
                Notice::Report(news @ (Report::JobStarted(job) | Report::JobEnded(job, _))) => {
                    self.control.iter().for_each(|control| control.tell(job, &news));
                }
                Notice::Report(Report::Saved(result)) => {
                    self.checkpoints.iter_mut().for_each(|it| it.saved(&result, &self.events));
                }
                Notice::Report(Report::Ready) if self.tether.is_none() => {
                    report(Report::Ready);
                    // A restored sandbox waits until the caller has heard of it.
                    self.events.send(&Command::Resume, None);
                }
                Notice::Report(other) => report(other),
                Notice::Statistics(statistics) => self.statistics = statistics,
                Notice::Kick { pid, tid } => self.signal(pid, tid, KICK as i32),
                Notice::Signal { pid, tid, signal } if self.enclaves.is_some() => {
                    self.signal(pid, tid, signal);
                }
                Notice::Signal { .. } => {}
            },
        }
        true
    }

    /// Stops this process as the caller's job. The watchdog stops too, so a sandbox whose memory it
    /// watches must not run meanwhile.
    fn stop(&self, caller: &Caller) -> io::Result<()> {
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

    fn take_call(&mut self, index: usize, caller: Option<&Caller>) {
        match self.calls[index].receive(&mut self.buffer) {
            Received::Nothing => {}
            Received::Malformed => self.give_up(),
            Received::Message(Call { id, request }, descriptors) => {
                let responder = Responder::new(&self.calls[index], id);
                self.dispatch(request, descriptors, caller, responder);
            }
        }
    }

    fn dispatch(
        &mut self,
        request: Request,
        subjects: Vec<OwnedFd>,
        caller: Option<&Caller>,
        responder: Responder,
    ) {
        let mut subjects = subjects.into_iter();
        match (request, subjects.next()) {
            (Request::Truncate(length), Some(file)) => {
                responder.answer(self.files.truncate(&self.process, &file, length));
            }
            (Request::OpenMounted { index, flags }, _) => {
                responder.answer_opened(self.files.open_mounted(index, flags));
            }
            (Request::InotifyInit, _) => responder.answer_opened(inotify::init()),
            (Request::InotifyAddWatch { mask }, Some(instance)) => {
                let add = |file| self.files.add_watch(&self.process, &instance, &file, mask);
                responder.answer(subjects.next().ok_or(Errno::BADF).and_then(add));
            }
            (Request::InotifyRmWatch(watch), Some(instance)) => {
                let removed = rustix::fs::inotify::remove_watch(instance, watch);
                responder.answer(removed.map(|()| Answer::Done));
            }
            (Request::Change(change), Some(file)) => {
                responder.answer(self.files.change(&self.process, &file, change));
            }
            (Request::Xattr(request), Some(file)) => {
                responder.answer(self.files.xattr(&self.process, &file, &request));
            }
            (Request::Create { name, entry }, Some(directory)) => {
                responder.answer(self.files.create(&self.process, &directory, &name, &entry));
            }
            (Request::FileSystem, Some(file)) => {
                responder.answer(metadata::file_system(file.as_fd()).map(Answer::FileSystem));
            }
            (Request::Lock(mode), Some(file)) => {
                responder.answer(metadata::lock(file.as_fd(), mode).map(|()| Answer::Done));
            }
            (Request::CompiledCode, Some(module)) => match &self.cache {
                Some(cache) => cache.serve(module.into(), responder),
                None => responder.answer(Err(Errno::NOTSUP)),
            },
            (Request::Network(request), socket) => self.sockets.serve(request, socket, responder),
            (Request::ReadTerminal { length }, _) => {
                let keyboard = caller.and_then(Caller::keyboard).ok_or(Errno::BADF);
                responder.answer(keyboard.and_then(|it| it.read(length)).map(Answer::Bytes));
            }
            (Request::Resident { pid }, _) => {
                responder.answer(self.census.resident(pid).map(Answer::Size).ok_or(Errno::SRCH));
            }
            (Request::EnclaveDevice, _) => match &self.enclaves {
                Some(enclaves) => enclaves.open_device(&responder),
                None => responder.answer(Err(Errno::PERM)),
            },
            (Request::Quote(report), _) => match &self.enclaves {
                Some(enclaves) => enclaves.quote(report, &responder),
                None => responder.answer(Err(Errno::PERM)),
            },
            (Request::SwapSpace, _) => {
                responder.answer(Ok(Answer::Size(rustix::system::sysinfo().totalswap)));
            }
            (Request::Split(step), subject) => match &mut self.child_sandboxes {
                Some(child_sandboxes) => child_sandboxes.serve(step, subject, &responder),
                None => responder.answer(Err(Errno::NOTSUP)),
            },
            (_, None) => responder.answer(Err(Errno::BADF)),
        }
    }

    fn signal(&self, pid: i32, tid: i32, signal: i32) {
        if Pid::from_raw(pid.max(0)).is_some_and(|pid| self.process.leads(pid)) {
            // SAFETY: the call takes no pointer. The host checks that `tid` is a thread of `pid`.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, signal) };
        }
    }

    fn give_up(&mut self) {
        let reason = "the sandbox sent its monitor a malformed message";
        self.outcome.get_or_insert(Outcome::Failed(reason.into()));
    }
}

/// The outcome of a sandbox that ended without a word.
fn unannounced(status: Option<WaitIdStatus>) -> Outcome {
    let signal = status.and_then(|status| Signal::new(status.terminating_signal()?).ok());
    Outcome::Failed(match (signal, status.and_then(|status| status.exit_status())) {
        (Some(signal), _) => format!("the sandbox's kernel was killed by {signal:?}"),
        (None, Some(code)) => format!("the sandbox's kernel exited with status {code}"),
        (None, None) => "the sandbox's kernel has gone".into(),
    })
}

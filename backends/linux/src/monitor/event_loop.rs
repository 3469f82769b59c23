//! The monitor's loop: it waits for messages, signals and clients until the sandbox is over.

use std::os::fd::AsFd;

use clathra_protocol::monitor::{Call, KICK, MAX_CALL, Notice, Statistics};
use libos_base::abi::signal::Signal;
use libos_base::pal::{Command, Outcome, Report};
use libos_base::policy::Limit;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::WaitIdStatus;

use super::busy_poll::BusyPoll;
use super::caller::Caller;
use super::mode::{Mode, Origin};
use super::sandbox::Sandbox;
use super::{filter, idle_memory, requests};
use crate::Error;
use crate::cgroup::SandboxCgroup;
use crate::channel::{Received, Responder};

/// How long killed picoprocesses get to let go of their files, where no namespace waits for them.
const LAST_WAIT: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// A sandbox that is over.
#[derive(Clone, Debug)]
pub struct Finished {
    pub outcome: Outcome,
    /// All zero if the sandbox died before it could send them.
    pub statistics: Statistics,
}

pub struct Monitor {
    /// It is dropped before `mode`, which may hold the lock that keeps a cache empty.
    sandbox: Sandbox,
    mode: Mode,
    buffer: Vec<u8>,
    busy_poll: BusyPoll,
    statistics: Statistics,
    outcome: Option<Outcome>,
}

/// What needs attention.
struct Ready {
    events: bool,
    calls: [bool; 2],
    /// The sandbox waits for a descriptor.
    collects: bool,
    /// It has called on this one of the channels that have no thread yet.
    file_channel: Option<usize>,
    signals: bool,
    clients: bool,
    /// Picoprocess 0 has ended, or a channel has been shut.
    gone: bool,
}

impl Monitor {
    pub(super) fn new(sandbox: Sandbox, mode: Mode) -> Self {
        let (statistics, busy_poll) = Default::default();
        Self { sandbox, mode, buffer: vec![0; MAX_CALL], busy_poll, statistics, outcome: None }
    }

    #[cfg(any(test, feature = "test-kernel"))]
    pub fn sandbox(&self) -> rustix::process::Pid {
        self.sandbox.process.pid()
    }

    /// Serves the sandbox until it is over. With a `caller`, the sandbox is that caller's job: it
    /// gets its signals, and can stop it. This thread comes under the monitor's filter.
    pub fn serve(
        mut self,
        caller: Option<&Caller>,
        report: &mut dyn FnMut(Report),
    ) -> Result<Finished, Error> {
        let duties = self.mode.duties(self.sandbox.sockets.resolves_names());
        filter::install(duties).map_err(Error::host("confine the monitor"))?;
        idle_memory::release(&mut self.buffer);
        while self.outcome.is_none() {
            let ready = self.wait(caller).map_err(Error::host("wait for the sandbox"))?;
            if ready.gone {
                break;
            }
            if ready.events {
                self.take_notice(caller, report);
            }
            for index in (0..ready.calls.len()).filter(|&index| ready.calls[index]) {
                self.take_call(index, caller);
            }
            if let Some(foreign) = self.sandbox.foreign.as_ref().filter(|_| ready.collects) {
                foreign.serve();
            }
            if let Some(index) = ready.file_channel {
                self.sandbox.file_workers.start(index);
            }
            if ready.clients {
                self.serve_clients();
            }
            if let Some(caller) = caller.filter(|_| ready.signals) {
                caller.commands().for_each(|command| self.sandbox.events.send(&command, None));
            }
        }
        let finished = self.end_sandbox(report);
        if let Some(caller) = caller {
            caller.restore_terminal(&finished.outcome);
            let is_late = finished.outcome == Outcome::Exceeded(Limit::Time);
            if is_late && self.mode.cache().is_some_and(|cache| cache.finish_in_background()) {
                let warning =
                    "a wasm module is still being compiled, in the background, for its next run";
                report(Report::Warning(warning.into()));
            }
        }
        Ok(finished)
    }

    fn end_sandbox(&mut self, report: &mut dyn FnMut(Report)) -> Finished {
        let killed_for = self.sandbox.watchdog.stop();
        // Waiting costs about a millisecond. Without it the caller's next command could meet the
        // sandbox's locks, or its last write, and a host with no reaper would collect zombies.
        let status = self.sandbox.process.end();
        self.sandbox.events.wait_for_hangup(&LAST_WAIT);
        if let Mode::Movable { children, .. } = &mut self.mode {
            children.end_all();
        }
        // The sandbox may have said why it ended just before it did.
        while self.outcome.is_none() && self.take_notice(None, report) {}
        let oom_killed = self.sandbox.cgroup.as_ref().is_some_and(SandboxCgroup::ran_out_of_memory);
        let outcome = match killed_for.or(oom_killed.then_some(Limit::Memory)) {
            Some(limit) if !matches!(self.outcome, Some(Outcome::Unsaved(_))) => {
                Outcome::Exceeded(limit)
            }
            _ => self.outcome.take().unwrap_or_else(|| unreported(status)),
        };
        Finished { outcome, statistics: self.statistics }
    }

    fn wait(&self, caller: Option<&Caller>) -> rustix::io::Result<Ready> {
        let [events, calls, slow_calls] = self.sandbox.channels().map(AsFd::as_fd);
        let (process, parent) = (self.sandbox.process.as_fd(), self.mode.parent());
        let owner = caller.map(AsFd::as_fd).or(parent.map(AsFd::as_fd));
        let listener = self.sandbox.foreign.as_ref().and_then(|foreign| foreign.listener());
        let [owner, listener] = [owner, listener].map(|source| source.unwrap_or(process));
        let fixed = [events, calls, slow_calls, process, owner, listener];
        let file_channels = || self.sandbox.file_workers.unused();
        let watch = |source| PollFd::from_borrowed_fd(source, PollFlags::IN | PollFlags::RDHUP);
        let mut watched: Vec<_> = fixed
            .into_iter()
            .chain(file_channels())
            .chain(self.mode.clients())
            .map(watch)
            .collect();
        self.busy_poll.wait(&mut watched)?;

        let (own, others) = watched.split_at(fixed.len());
        let (file_channels, clients) = others.split_at(file_channels().count());
        let is_ready = |source: &PollFd<'_>| !source.revents().is_empty();
        let hangup = own.iter().any(|source| source.revents().contains(PollFlags::RDHUP));
        let [events, calls, slow_calls, ended, signals, _] =
            std::array::from_fn(|index| is_ready(&own[index]));
        // To receive from a listener that has only hung up would block.
        let collects = own[5].revents().contains(PollFlags::IN);
        let file_channel = file_channels.iter().position(is_ready);
        let clients = clients.iter().any(is_ready);
        let gone = ended || hangup || (signals && parent.is_some());
        Ok(Ready {
            events,
            calls: [calls, slow_calls],
            collects,
            file_channel,
            signals,
            clients,
            gone,
        })
    }

    fn serve_clients(&mut self) {
        let events = &self.sandbox.events;
        match &mut self.mode {
            Mode::Container(control) => control.relay(events),
            Mode::Movable { origin: Origin::Named(checkpoints), .. } => {
                let is_saved = checkpoints.serve(events);
                if is_saved {
                    self.outcome.get_or_insert(Outcome::Saved);
                }
            }
            _ => {}
        }
    }

    /// Returns whether there was one.
    fn take_notice(&mut self, caller: Option<&Caller>, report: &mut dyn FnMut(Report)) -> bool {
        match self.sandbox.events.receive(&mut self.buffer) {
            Received::Nothing => return false,
            Received::Malformed => self.give_up(),
            Received::Message(notice, _) => match notice {
                Notice::Report(received) => self.take_report(received, caller, report),
                Notice::Statistics(statistics) => self.statistics = statistics,
                Notice::Kick { pid, tid } => self.sandbox.signal(pid, tid, KICK as i32),
                Notice::Signal { pid, tid, signal } => {
                    if let Mode::EnclaveHost(_) = self.mode {
                        self.sandbox.signal(pid, tid, signal);
                    }
                }
            },
        }
        true
    }

    fn take_report(
        &mut self,
        received: Report,
        caller: Option<&Caller>,
        report: &mut dyn FnMut(Report),
    ) {
        let events = &self.sandbox.events;
        match received {
            Report::Ended(outcome) => self.outcome = Some(outcome),
            Report::Stopped => {
                // A container is no shell's job.
                if let Some(caller) = caller.filter(|_| !matches!(self.mode, Mode::Container(_))) {
                    // If this fails, the caller's shell only misses the stop.
                    let _ = self.sandbox.stop_as_job(caller);
                }
            }
            Report::JobStarted(job) | Report::JobEnded(job, _) => {
                if let Mode::Container(control) = &self.mode {
                    control.tell(job, &received);
                }
            }
            Report::Saved(result) => {
                if let Mode::Movable { origin: Origin::Named(checkpoints), .. } = &mut self.mode {
                    checkpoints.saved(&result, events);
                }
            }
            Report::Ready if self.mode.parent().is_none() => {
                report(Report::Ready);
                // A restored sandbox waits until the caller has been told.
                events.send(&Command::Resume, None);
            }
            other => report(other),
        }
    }

    fn take_call(&mut self, index: usize, caller: Option<&Caller>) {
        let Self { sandbox, mode, buffer, .. } = self;
        match sandbox.calls[index].receive(buffer) {
            Received::Nothing => {}
            Received::Malformed => self.give_up(),
            Received::Message(Call { id, request }, descriptors) => {
                let responder = Responder::new(&sandbox.calls[index], id);
                requests::dispatch(sandbox, mode, caller, request, descriptors, responder);
                self.busy_poll.note_call();
            }
        }
    }

    fn give_up(&mut self) {
        let reason = "the sandbox sent its monitor a malformed message";
        self.outcome.get_or_insert(Outcome::Failed(reason.into()));
    }
}

/// The outcome of a sandbox that ended without reporting one.
fn unreported(status: Option<WaitIdStatus>) -> Outcome {
    let signal = status.and_then(|status| Signal::new(status.terminating_signal()?).ok());
    Outcome::Failed(match (signal, status.and_then(|status| status.exit_status())) {
        (Some(signal), _) => format!("the sandbox's kernel was killed by {signal:?}"),
        (None, Some(code)) => format!("the sandbox's kernel exited with status {code}"),
        (None, None) => "the sandbox's kernel has gone".into(),
    })
}

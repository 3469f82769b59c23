//! The sandboxes that split from a monitor's own. Each has a monitor too, on a thread of its own.
//!
//! Its policy is narrowed here, from the monitor's copy, so that a kernel which has been taken over
//! gains nothing by asking. Its limits are taken out of its parent's.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

use clathra_protocol::monitor::{Answer, SplitStep};
use libos_base::pal::{MAX_PASSED, Outcome, Report};
use libos_base::policy::{Config, Limits, Subset};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Shutdown, SocketFlags, SocketType, shutdown, socketpair};
use rustix::process::Pid;

use crate::Error;
use crate::channel::{Channel, Responder};
use crate::checkpoint::Image;
use crate::engine::Engine;
use crate::launch::{Launcher, Streams};
use crate::limits::Meter;

/// How many child sandboxes one run may have at a time, at all depths together.
const MAX_COUNT: u64 = 1024;
/// How deeply they may be nested.
const MAX_DEPTH: usize = 8;

/// Launches a child sandbox, and is its monitor until it ends.
type Run = fn(ChildSandbox, &mut dyn FnMut(Report)) -> std::result::Result<Outcome, Error>;

/// What a sandbox hands down to those that split from it.
#[derive(Clone)]
pub struct ChildSandboxConfig {
    pub launcher: Launcher,
    pub engine: Option<Engine>,
    run: Run,
    depth: usize,
    count: Arc<AtomicU64>,
}

impl ChildSandboxConfig {
    pub fn first(launcher: Launcher, engine: Option<Engine>, run: Run) -> Self {
        Self { launcher, engine, run, depth: 0, count: Arc::default() }
    }
}

/// A child sandbox that is about to be launched.
pub struct ChildSandbox {
    pub parent: Arc<Channel>,
    pub child_config: ChildSandboxConfig,
    pub config: Config,
    pub streams: Streams,
    pub image: Image,
}

pub struct ChildSandboxes {
    child_config: ChildSandboxConfig,
    config: Config,
    streams: Streams,
    sandbox: Pid,
    lent_memory: Arc<AtomicU64>,
    lent_processes: Arc<AtomicU64>,
    /// For the split that is under way.
    passed: Vec<OwnedFd>,
    running: Vec<(Arc<Channel>, JoinHandle<()>)>,
}

/// A part of some total, which is given back when this is dropped.
struct Share(Arc<AtomicU64>, u64);

impl Share {
    fn take(total: &Arc<AtomicU64>, part: u64, most: u64) -> Result<Self> {
        let with_part = |sum: u64| sum.checked_add(part).filter(|&sum| sum <= most);
        total.try_update(SeqCst, SeqCst, with_part).map_err(|_| Errno::AGAIN)?;
        Ok(Self(total.clone(), part))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, SeqCst);
    }
}

fn pair(kind: SocketType) -> Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::UNIX, kind, SocketFlags::CLOEXEC, None)
}

impl ChildSandboxes {
    pub fn new(
        child_config: ChildSandboxConfig,
        config: &Config,
        streams: Streams,
        sandbox: Pid,
        lent_memory: Arc<AtomicU64>,
    ) -> Self {
        let (lent_processes, passed, running) = Default::default();
        Self {
            child_config,
            config: config.clone(),
            streams,
            sandbox,
            lent_memory,
            lent_processes,
            passed,
            running,
        }
    }

    pub fn serve(&mut self, step: SplitStep, subject: Option<OwnedFd>, responder: &Responder) {
        match self.take(step, subject) {
            Ok(Some(descriptor)) => responder.answer_with(descriptor.as_fd()),
            done => responder.answer(done.map(|_| Answer::Done)),
        }
    }

    fn take(&mut self, step: SplitStep, subject: Option<OwnedFd>) -> Result<Option<OwnedFd>> {
        match step {
            SplitStep::Begin => self.passed.clear(),
            SplitStep::Launch(subset) => {
                return self.launch(&subset, subject.ok_or(Errno::BADF)?).map(Some);
            }
            _ if self.passed.len() >= MAX_PASSED => return Err(Errno::TOOBIG),
            SplitStep::Pass => self.passed.push(subject.ok_or(Errno::BADF)?),
            SplitStep::Relay => {
                let (near, far) = pair(SocketType::STREAM)?;
                self.passed.push(far);
                return Ok(Some(near));
            }
        }
        Ok(None)
    }

    /// Returns the socket on which the parent gets the child's reports.
    fn launch(&mut self, subset: &Subset, file: OwnedFd) -> Result<OwnedFd> {
        let passed = Some(std::mem::take(&mut self.passed));
        self.running.retain(|(_, thread)| !thread.is_finished());
        let policy = self.config.policy.narrowed(subset);
        let policy = policy.map_err(|error| Errno::from_raw_os_error(error.raw().into()))?;
        let shares = self.share_out(policy.limits)?;
        let Config { engine, umask, .. } = &self.config;
        let config = Config { policy, engine: engine.clone(), umask: *umask, ..Config::default() };
        let streams = self.streams.only(subset.streams).map_err(|_| Errno::MFILE)?;
        let image = Image { body: 0..rustix::fs::fstat(&file)?.st_size as u64, file, passed };
        let (near, far) = pair(SocketType::SEQPACKET)?;
        let (channel, depth) = (Arc::new(Channel::new(far)), self.child_config.depth + 1);
        let child_config = ChildSandboxConfig { depth, ..self.child_config.clone() };
        let (run, parent) = (child_config.run, channel.clone());
        let child = ChildSandbox { parent: channel.clone(), child_config, config, streams, image };
        let monitor = move || {
            let mut forward = |report| {
                if matches!(report, Report::Ready | Report::Warning(_)) {
                    parent.send(&report, None);
                }
            };
            let outcome = run(child, &mut forward)
                .unwrap_or_else(|error| Outcome::NotRestored(error.errno().into()));
            drop(shares);
            parent.send(&Report::Ended(outcome), None);
            let _ = shutdown(&*parent, Shutdown::Both);
        };
        let thread = thread::Builder::new().spawn(monitor).map_err(|_| Errno::AGAIN)?;
        self.running.push((channel, thread));
        Ok(near)
    }

    fn share_out(&self, part: Limits) -> Result<Vec<Share>> {
        if self.child_config.depth >= MAX_DEPTH {
            return Err(Errno::LOOP);
        }
        let whole = self.config.policy.limits;
        let mut shares = vec![Share::take(&self.child_config.count, 1, MAX_COUNT)?];
        if let Some((part, whole)) = part.processes.zip(whole.processes) {
            shares.push(Share::take(&self.lent_processes, part.into(), whole.into())?);
        }
        if let Some((part, whole)) = part.memory.zip(whole.memory) {
            let meter =
                Meter::new(self.sandbox, whole, self.lent_memory.clone()).map_err(|_| Errno::IO)?;
            meter.room().filter(|&room| room >= part).ok_or(Errno::NOMEM)?;
            shares.push(Share::take(&self.lent_memory, part, whole)?);
        }
        Ok(shares)
    }

    /// Ends them all, and waits for that.
    pub fn end_all(&mut self) {
        self.passed.clear();
        self.running.iter().for_each(|(channel, _)| _ = shutdown(&**channel, Shutdown::Both));
        self.running.drain(..).for_each(|(_, thread)| _ = thread.join());
    }
}

impl Drop for ChildSandboxes {
    fn drop(&mut self) {
        self.end_all();
    }
}

//! `clathra run --backend hosted`: runs one guest that has this whole process to itself, and
//! enforces its limits on time and memory.
//!
//! Nothing can stop a thread that only computes. So the guest runs on a thread of its own, and when
//! a signal or a limit ends its process, that thread is abandoned, and ends when the caller exits.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{fs, io, mem, panic, ptr, thread};

use libos_base::abi::signal::Signal;
use libos_base::engine::guest_stack;
use libos_base::pal::{Outcome, Report};
use libos_base::policy::{Config, Limit, Limits};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::{Error, Process, Statistics, standard_streams};

/// All are passed on. A guest has no handlers, so each but the last ends it.
const WATCHED: [Signal; 7] = [
    Signal::INT,
    Signal::TERM,
    Signal::HUP,
    Signal::QUIT,
    Signal::USR1,
    Signal::USR2,
    Signal::CONT,
];

/// As much as a main thread has, for the engine's compiler. The guest's frames come on top.
const STACK: u64 = 8 << 20;
/// How many reports may wait to be shown before the guest does.
const BACKLOG: usize = 256;

/// Bytes a second. The next sample is due before a process that grows so fast reaches its limit.
const FASTEST_GROWTH: f64 = 8e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

enum Event {
    Report(Report),
    Ended(Outcome),
}

/// Runs `guest` to its end, on the caller's standard streams and within the policy's limits. The
/// caller must have no other thread, and should exit soon after: it is left without capabilities,
/// and with the watched signals blocked.
pub fn run(
    config: Config,
    guest: impl FnOnce(Arc<Process>) -> Outcome + Send + 'static,
    report: &mut dyn FnMut(Report),
) -> Result<(Outcome, Statistics), Error> {
    let (limits, started) = (config.policy.limits, Instant::now());
    let stack = STACK + guest_stack(config.stack_limit());
    let signals = block_signals();
    let (sender, events) = mpsc::sync_channel(BACKLOG);
    let reports = sender.clone();
    let pass_on = move |report| _ = reports.send(Event::Report(report));
    // The default backend's guests have no capability either, even when the caller is root.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    set_capabilities(None, sets)
        .map_err(io::Error::from)
        .map_err(Error::host("give up capabilities"))?;
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // If this fails, the guest only has fewer descriptors.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let process = match Process::start(config, standard_streams(), pass_on) {
        Err(Error::NotStarted(error)) => {
            return Ok((Outcome::NotStarted(error), Statistics::default()));
        }
        process => Arc::new(process?),
    };

    spawn(&process, &sender, STACK, move |process| await_signal(&process, &signals))?;
    spawn(&process, &sender, stack, guest)?;
    let outcome =
        watch(limits, started, &events, report).map_err(Error::host("watch the guest's memory"))?;
    // A call that is waiting to report must not keep the process from ending.
    drop(events);
    Ok(match process.kill() {
        unsaved @ Outcome::Unsaved(_) => (unsaved, process.statistics()),
        _ => (outcome, process.statistics()),
    })
}

/// Runs `work`, whose result ends the job, on a new thread.
fn spawn(
    process: &Arc<Process>,
    sender: &SyncSender<Event>,
    stack: u64,
    work: impl FnOnce(Arc<Process>) -> Outcome + Send + 'static,
) -> Result<(), Error> {
    let (process, sender) = (process.clone(), sender.clone());
    let body = move || {
        let outcome = panic::catch_unwind(panic::AssertUnwindSafe(|| work(process)));
        let outcome = outcome.unwrap_or_else(|_| Outcome::Failed("a bug in Clathra".into()));
        // Another end may have come first.
        let _ = sender.send(Event::Ended(outcome));
    };
    let spawned = thread::Builder::new().stack_size(stack as usize).spawn(body);
    spawned.map(drop).map_err(Error::host("start a thread"))
}

/// Shows reports until the job is over, or passes a limit.
fn watch(
    limits: Limits,
    started: Instant,
    events: &Receiver<Event>,
    report: &mut dyn FnMut(Report),
) -> io::Result<Outcome> {
    let mut next_sample = Duration::ZERO;
    loop {
        let now = started.elapsed();
        if limits.time.is_some_and(|time| now >= time) {
            return Ok(Outcome::Exceeded(Limit::Time));
        }
        if let Some(limit) = limits.memory.filter(|_| now >= next_sample) {
            let Some(room) = limit.checked_sub(memory_in_use()?) else {
                return Ok(Outcome::Exceeded(Limit::Memory));
            };
            let pause = Duration::from_secs_f64(room as f64 / FASTEST_GROWTH);
            next_sample = now + pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        }
        let due = limits.time.into_iter().chain(limits.memory.and(Some(next_sample))).min();
        match events.recv_timeout(due.map_or(Duration::MAX, |due| due - now)) {
            Ok(Event::Report(item)) => report(item),
            Ok(Event::Ended(outcome)) => return Ok(outcome),
            Err(RecvTimeoutError::Timeout) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
    }
}

/// This process's private pages and page tables. The host's page cache does not count.
fn memory_in_use() -> io::Result<u64> {
    let kibibytes = |line: &str| {
        let (name, value) = line.split_once(':')?;
        let counts = matches!(name, "RssAnon" | "RssShmem" | "VmSwap" | "VmPTE");
        value.trim().strip_suffix(" kB")?.parse::<u64>().ok().filter(|_| counts)
    };
    let status = fs::read("/proc/self/status")?;
    Ok(String::from_utf8_lossy(&status).lines().filter_map(kibibytes).sum::<u64>() << 10)
}

/// Blocks the watched signals, but for any that the caller was told to ignore, as by `nohup`.
fn block_signals() -> libc::sigset_t {
    // SAFETY: all zeros is a valid set or action, and with no new action `sigaction` only reads.
    unsafe {
        let (mut set, mut action) = (mem::zeroed(), mem::zeroed::<libc::sigaction>());
        for signal in WATCHED.map(Signal::number) {
            libc::sigaction(signal, ptr::null(), &raw mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                libc::sigaddset(&raw mut set, signal);
            }
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        set
    }
}

/// Returns once a signal has come that ends the guest.
fn await_signal(process: &Process, signals: &libc::sigset_t) -> Outcome {
    loop {
        // SAFETY: the set is valid, and no description is asked for.
        match Signal::new(unsafe { libc::sigwaitinfo(signals, ptr::null_mut()) }) {
            Ok(Signal::CONT) => process.signal(Signal::CONT),
            Ok(signal) => return Outcome::Signaled(signal),
            Err(_) => {}
        }
    }
}

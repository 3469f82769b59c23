//! The watchdog, which kills a sandbox that passes its limit on time or memory.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use libos_base::policy::{Limit, Limits};
use rustix::process::{Pid, Signal, kill_process_group};
use rustix::time::{ClockId, clock_gettime};

use super::deadline::{self, COMMIT_TIME};
use super::meter::Meter;

/// Bytes a second. The next sample is due before a sandbox that grows so fast reaches its limit.
const FASTEST_GROWTH: f64 = 8e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A pause is at least this many times as long as the work of the sample before it.
const REST_PER_WORK: u32 = 9;

/// A thread that kills a sandbox at its limits, whatever the monitor is busy with.
pub struct Watchdog {
    pub deadline: Option<Instant>,
    pub watches_memory: bool,
    /// The part of the limit that has gone to child sandboxes, in bytes.
    pub lent_memory: Arc<AtomicU64>,
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<Option<Limit>>)>,
}

impl Watchdog {
    /// Watches the process group `sandbox`, whose leader must not be reaped until this is stopped.
    /// If the kernel has vaults to commit, `kill_guests` asks it to end the sandbox itself.
    pub fn start(
        sandbox: Pid,
        limits: Limits,
        kill_guests: Option<Box<dyn FnOnce() + Send>>,
    ) -> io::Result<Self> {
        let deadline = limits.time.and_then(|time| Instant::now().checked_add(time));
        let deadline = deadline.map(|own| deadline::of_command().map_or(own, |it| it.min(own)));
        let lent_memory = Arc::<AtomicU64>::default();
        let meter = limits
            .memory
            .map(|limit| Meter::new(sandbox, limit, lent_memory.clone()))
            .transpose()?;
        let mut watchdog =
            Self { deadline, watches_memory: meter.is_some(), lent_memory, thread: None };
        if deadline.is_some() || meter.is_some() {
            let (running, stop_signal) = mpsc::channel();
            let work = move || {
                let limit = watch(deadline, meter, &stop_signal)?;
                if let Some(kill_guests) = kill_guests {
                    kill_guests();
                    if stop_signal.recv_timeout(COMMIT_TIME) != Err(RecvTimeoutError::Timeout) {
                        return Some(limit);
                    }
                }
                kill_process_group(sandbox, Signal::KILL).ok().map(|()| limit)
            };
            watchdog.thread = Some((running, thread::Builder::new().spawn(work)?));
        }
        Ok(watchdog)
    }

    /// Returns the limit for which it has killed the sandbox, if it has.
    pub fn stop(&mut self) -> Option<Limit> {
        let (running, thread) = self.thread.take()?;
        drop(running);
        thread.join().ok().flatten()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Returns the first limit to be passed, or `None` once stopped.
fn watch(
    deadline: Option<Instant>,
    meter: Option<Meter>,
    stop_signal: &Receiver<()>,
) -> Option<Limit> {
    loop {
        let mut pause = Duration::MAX;
        if let Some(meter) = &meter {
            let before = processor_time();
            let Some(room) = meter.room() else { return Some(Limit::Memory) };
            pause = Duration::from_secs_f64(room as f64 / FASTEST_GROWTH)
                .clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                .max(processor_time().saturating_sub(before) * REST_PER_WORK);
        }
        if let Some(deadline) = deadline {
            let Some(left) = deadline.checked_duration_since(Instant::now()) else {
                return Some(Limit::Time);
            };
            pause = pause.min(left);
        }
        if stop_signal.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return None;
        }
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

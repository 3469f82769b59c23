//! The end of a sandbox, which follows that of its first process.
//!
//! Other processes may still be writing what the first has given them. They get a grace period,
//! then `SIGTERM`, and then the sandbox ends. In a container they end at once, as in a PID
//! namespace.

use alloc::format;
use alloc::sync::Arc;
use core::time::Duration;

use super::Status;
use crate::Kernel;
use crate::abi::signal::Signal;
use crate::pal::{Outcome, Report, host_io};
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant};

/// A grace period. It is renewed if the processes have been computing for a tenth of it.
const GRACE: Duration = Duration::from_secs(2);
const MOST_RENEWALS: u32 = 2;
/// The grace period when somebody wants the sandbox to end. A signal to a whole job has ended most
/// of its processes by then.
const BRIEF_GRACE: Duration = Duration::from_millis(200);
/// From `SIGTERM` to the end.
const LAST_GRACE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Shutdown(Mutex<Stage>);

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Running,
    Waiting {
        status: Status,
        alarm: AlarmKey,
        renewals: u32,
        /// What the processes had used when this period began.
        processor_time: Duration,
    },
    Terminating(Status),
    Over,
}

/// Whether this is how a user or a supervisor asks a job to end.
fn asks_to_end(signal: Signal) -> bool {
    matches!(signal, Signal::INT | Signal::TERM | Signal::HUP | Signal::QUIT | Signal::KILL)
}

impl Shutdown {
    /// Whether the first process has ended.
    pub fn has_begun(&self) -> bool {
        !matches!(*self.0.lock(), Stage::Running)
    }

    /// Called at the end of each process, with its status if it is the first. Returns whether the
    /// sandbox is over.
    pub(super) fn process_ended(self: &Arc<Self>, kernel: &Kernel, first: Option<Status>) -> bool {
        let mut stage = self.0.lock();
        let status = match (*stage, first) {
            (Stage::Over, _) => return true,
            (Stage::Running, None) => return false,
            (Stage::Waiting { status, .. } | Stage::Terminating(status), _) => status,
            (Stage::Running, Some(status)) => status,
        };
        if kernel.jobs.is_container() || kernel.processes.lock().threads.is_empty() {
            *stage = Stage::Over;
            drop(stage);
            finish(kernel, status);
            return true;
        }
        if let Stage::Running = *stage {
            *stage = match status {
                Status::Killed(signal) if asks_to_end(signal) => {
                    self.wait(kernel, status, BRIEF_GRACE, 0)
                }
                _ => self.wait(kernel, status, GRACE, MOST_RENEWALS),
            };
        }
        false
    }

    /// Cuts the grace period short, if that is what the caller means by `signal`.
    pub fn signal_from_caller(self: &Arc<Self>, kernel: &Kernel, signal: Signal) {
        let mut stage = self.0.lock();
        if let Stage::Waiting { status, alarm, .. } = *stage
            && asks_to_end(signal)
            && alarm.due.remaining() > BRIEF_GRACE
        {
            kernel.alarms.cancel(alarm);
            *stage = self.wait(kernel, status, BRIEF_GRACE, 0);
        }
    }

    fn wait(
        self: &Arc<Self>,
        kernel: &Kernel,
        status: Status,
        time: Duration,
        renewals: u32,
    ) -> Stage {
        let alarm = kernel.alarms.set(Instant::now() + time, Arc::downgrade(self) as _);
        Stage::Waiting { status, alarm, renewals, processor_time: processor_time(kernel) }
    }
}

impl Alarm for Shutdown {
    fn fire(self: Arc<Self>, kernel: &Kernel, key: AlarmKey) {
        let mut stage = self.0.lock();
        match *stage {
            Stage::Waiting { alarm, .. } if alarm != key => {}
            // The total also falls, when a process that has done its work ends.
            Stage::Waiting { status, renewals: renewals @ 1.., processor_time: before, .. }
                if processor_time(kernel).abs_diff(before) >= GRACE / 10 =>
            {
                *stage = self.wait(kernel, status, GRACE, renewals - 1);
            }
            Stage::Waiting { status, .. } => {
                *stage = Stage::Terminating(status);
                // The last of them must not end the sandbox before the user has been told.
                terminate(kernel);
                kernel.alarms.set(Instant::now() + LAST_GRACE, Arc::downgrade(&self) as _);
            }
            Stage::Terminating(status) => {
                *stage = Stage::Over;
                drop(stage);
                finish(kernel, status);
            }
            Stage::Running | Stage::Over => {}
        }
    }
}

fn processor_time(kernel: &Kernel) -> Duration {
    let living = kernel.all_processes().into_iter().filter(|process| process.status().is_none());
    living.fold(Duration::ZERO, |total, process| total.saturating_add(process.usage().user))
}

fn terminate(kernel: &Kernel) {
    let is_living = |process: &&Arc<super::Process>| process.threads.lock().ending.is_none();
    let killed = match kernel.all_processes().iter().filter(is_living).count() {
        0 => return,
        1 => "1 process that was".into(),
        count => format!("{count} processes that were"),
    };
    host_io().report(Report::Warning(format!(
        "killed {killed} still running after the first had ended"
    )));
    kernel.signal_all(Signal::TERM);
    kernel.signal_all(Signal::CONT);
}

fn finish(kernel: &Kernel, status: Status) {
    let outcome = kernel.vaults.sync(None).map_or_else(Outcome::Unsaved, |()| status.into());
    host_io().report(Report::Ended(outcome));
}

//! A process's timers in a checkpoint. Steady clocks go on from where they were, so times keep.

use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::Instant;
use super::timer::State;
use crate::abi::Result;
use crate::abi::signal::Signal;
use crate::checkpoint::require;
use crate::kernel::Kernel;
use crate::pal::HostClock;
use crate::process::{Pid, Process, Thread};

#[derive(Serialize, Deserialize)]
pub struct Timers {
    intervals: [Option<Timer>; 3],
    created: Vec<(i32, Timer)>,
    next_id: i32,
}

#[derive(Serialize, Deserialize)]
struct Timer {
    clock: Clock,
    expiry: Expiry,
    next: Option<(Clock, Duration)>,
    interval: Duration,
    overruns: [i32; 2],
}

/// Here and below, the number 0 means a process or thread that has ended.
#[derive(Serialize, Deserialize)]
enum Clock {
    Host(HostClock),
    Process(Pid),
    Thread(Pid),
}

#[derive(Serialize, Deserialize)]
enum Expiry {
    Nothing,
    Signal(Signal),
    Counted { id: i32, signal: Signal, value: u64, thread: Option<Pid> },
}

fn number(thread: &Weak<Thread>) -> Pid {
    thread.upgrade().map_or(0, |thread| thread.tid())
}

fn weak<T>(found: Result<Arc<T>>) -> Weak<T> {
    found.as_ref().map(Arc::downgrade).unwrap_or_default()
}

impl Timers {
    pub fn save(process: &Process) -> Self {
        let table = process.timers.0.lock();
        Self {
            intervals: table.intervals.each_ref().map(|timer| timer.as_deref().map(Timer::save)),
            created: table.created.iter().map(|(&id, timer)| (id, Timer::save(timer))).collect(),
            next_id: table.next_id,
        }
    }

    pub fn restore(&self, kernel: &Kernel, process: &Arc<Process>) -> Result {
        require(self.next_id >= 0)?;
        let restore = |timer: &Timer| timer.restore(kernel, process);
        let intervals = self.intervals.each_ref().map(|timer| timer.as_ref().map(restore));
        let created = self.created.iter().map(|(id, timer)| (*id, restore(timer))).collect();
        let mut table = process.timers.0.lock();
        (table.intervals, table.created, table.next_id) = (intervals, created, self.next_id);
        drop(table);
        if process.status().is_none() {
            process.watch_processor_limit(kernel);
        }
        Ok(())
    }
}

impl Timer {
    fn save(timer: &super::Timer) -> Self {
        let State { next, interval, overruns, .. } = &*timer.state.lock();
        Self {
            clock: Clock::save(&timer.clock),
            expiry: match timer.expiry {
                super::Expiry::Nothing | super::Expiry::EnforceLimit => Expiry::Nothing,
                super::Expiry::Signal(signal) => Expiry::Signal(signal),
                super::Expiry::Counted { id, signal, value, ref thread } => {
                    Expiry::Counted { id, signal, value, thread: thread.as_ref().map(number) }
                }
            },
            next: next.as_ref().map(|(clock, time)| (Clock::save(clock), *time)),
            interval: *interval,
            overruns: *overruns,
        }
    }

    fn restore(&self, kernel: &Kernel, process: &Arc<Process>) -> Arc<super::Timer> {
        let expiry = match self.expiry {
            Expiry::Nothing => super::Expiry::Nothing,
            Expiry::Signal(signal) => super::Expiry::Signal(signal),
            Expiry::Counted { id, signal, value, thread } => {
                let thread = thread.map(|tid| weak(kernel.thread(tid)));
                super::Expiry::Counted { id, signal, value, thread }
            }
        };
        let timer = super::Timer::new(process, self.clock.restore(kernel), expiry);
        let next = self.next.as_ref().map(|(clock, time)| (clock.restore(kernel), *time));
        // When it first fires, it finds out for itself how long it has to go.
        let is_heard = next.is_some() && !matches!(self.expiry, Expiry::Nothing);
        let alarm =
            is_heard.then(|| kernel.alarms.set(Instant::now(), Arc::downgrade(&timer) as _));
        *timer.state.lock() =
            State { next, interval: self.interval, alarm, overruns: self.overruns };
        timer
    }
}

impl Clock {
    fn save(clock: &super::Clock) -> Self {
        match clock {
            super::Clock::Host(clock) => Self::Host(*clock),
            super::Clock::Process(process) => {
                Self::Process(process.upgrade().map_or(0, |it| it.pid))
            }
            super::Clock::Thread(thread) => Self::Thread(number(thread)),
        }
    }

    fn restore(&self, kernel: &Kernel) -> super::Clock {
        match *self {
            Self::Host(clock) => super::Clock::Host(clock),
            Self::Process(pid) => super::Clock::Process(weak(kernel.process(pid))),
            Self::Thread(tid) => super::Clock::Thread(weak(kernel.thread(tid))),
        }
    }
}

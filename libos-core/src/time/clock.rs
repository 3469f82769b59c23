//! The clocks that a `clockid_t` can name, like Linux's `k_clock`s.

use alloc::sync::{Arc, Weak};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use linux_raw_sys::general as linux;

use super::Instant;
use crate::Kernel;
use crate::abi::{Errno, Result};
use crate::pal::{HostClock, machine};
use crate::process::{Process, Task, Thread};

/// The period of Linux's scheduler tick, and so how finely it watches processor time.
pub const TICK: Duration = Duration::from_millis(4);

#[derive(Clone)]
pub enum Clock {
    Host(HostClock),
    /// The processor time of a process.
    Process(Weak<Process>),
    /// The processor time of a thread.
    Thread(Weak<Thread>),
}

impl Clock {
    /// The clock that `id` stands for, to `task`.
    pub fn named(task: &Task, id: i32) -> Result<Self> {
        Ok(match id as u32 {
            linux::CLOCK_REALTIME | linux::CLOCK_REALTIME_ALARM => Self::Host(HostClock::Real),
            linux::CLOCK_REALTIME_COARSE => Self::Host(HostClock::RealCoarse),
            linux::CLOCK_TAI => Self::Host(HostClock::Atomic),
            linux::CLOCK_MONOTONIC => Self::Host(HostClock::Monotonic),
            linux::CLOCK_MONOTONIC_COARSE => Self::Host(HostClock::MonotonicCoarse),
            linux::CLOCK_MONOTONIC_RAW => Self::Host(HostClock::MonotonicRaw),
            linux::CLOCK_BOOTTIME | linux::CLOCK_BOOTTIME_ALARM => Self::Host(HostClock::Boot),
            linux::CLOCK_PROCESS_CPUTIME_ID => Self::Process(Arc::downgrade(&task.process)),
            linux::CLOCK_THREAD_CPUTIME_ID => Self::Thread(Arc::downgrade(&task.thread)),
            _ if id < 0 => Self::of_another(task, id).ok_or(Errno::INVAL)?,
            _ => return Err(Errno::INVAL),
        })
    }

    /// As [`named`](Self::named), for a timer or a sleep, which not every clock has.
    pub fn for_waiting(task: &Task, id: i32) -> Result<Self> {
        match id as u32 {
            linux::CLOCK_MONOTONIC_RAW
            | linux::CLOCK_REALTIME_COARSE
            | linux::CLOCK_MONOTONIC_COARSE
            // These wake a suspended machine, by hardware that a sandbox does not have.
            | linux::CLOCK_REALTIME_ALARM
            | linux::CLOCK_BOOTTIME_ALARM => Err(Errno::OPNOTSUPP),
            _ => Self::named(task, id),
        }
    }

    /// Decodes what `clock_getcpuclockid` and `pthread_getcpuclockid` make: the complement of a
    /// number, a bit that marks a thread, and two bits for the way of counting.
    fn of_another(task: &Task, id: i32) -> Option<Self> {
        const DEVICE: i32 = 3;
        let (number, is_thread) = (!(id >> 3), id & 4 != 0);
        let thread =
            if number == 0 { task.thread.clone() } else { task.kernel.thread(number).ok()? };
        if id & 3 == DEVICE {
            None
        } else if is_thread {
            Arc::ptr_eq(&thread.process, &task.process)
                .then(|| Self::Thread(Arc::downgrade(&thread)))
        } else {
            [0, thread.process.pid, task.tid()]
                .contains(&number)
                .then(|| Self::Process(Arc::downgrade(&thread.process)))
        }
    }

    /// The clock that counts a length of time on this one: nobody can set it meanwhile.
    pub fn steady(&self) -> Self {
        match self {
            Self::Host(HostClock::Real | HostClock::Atomic) => Self::Host(HostClock::Monotonic),
            other => other.clone(),
        }
    }

    /// The time, which for a thread's clock is as old as the last reading. `None` if its owner is
    /// gone.
    pub fn read_cached(&self) -> Option<Duration> {
        Some(match self {
            Self::Host(clock) => machine().now(*clock),
            Self::Process(process) => process.upgrade()?.processor_time(),
            Self::Thread(thread) => {
                let thread = thread.upgrade().filter(|thread| !thread.is_exiting())?;
                thread.ask_for_time();
                thread.time.last()
            }
        })
    }

    /// The time now.
    pub fn read(&self, task: &Task) -> Result<Duration> {
        let Self::Thread(thread) = self else { return self.read_cached().ok_or(Errno::INVAL) };
        let thread = thread.upgrade().ok_or(Errno::INVAL)?;
        if Arc::ptr_eq(&thread, &task.thread) {
            return Ok(thread.time.publish());
        }
        let owner = thread.clone();
        task.run_task_work(&thread, move || owner.time.publish()).map_err(|_| Errno::INVAL)
    }

    /// When to look again at a clock that has `left` to go.
    pub fn next_look(&self, kernel: &Kernel, left: Duration) -> Instant {
        Instant::now()
            + match self {
                Self::Host(_) => left,
                Self::Process(_) => (left / kernel.machine.processors.len() as u32).max(TICK),
                Self::Thread(_) => (left / 2).max(TICK),
            }
    }
}

/// A thread's processor time. The host tells only the thread itself, so others must ask it.
#[derive(Default)]
pub struct ThreadTime {
    nanos: AtomicU64,
    /// What it had used before a checkpoint.
    earlier: AtomicU64,
    wanted: AtomicBool,
}

impl ThreadTime {
    pub fn last(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(SeqCst))
    }

    pub fn continue_from(&self, time: Duration) {
        self.earlier.store(time.as_nanos() as u64, SeqCst);
        self.nanos.store(time.as_nanos() as u64, SeqCst);
    }

    /// For the thread itself.
    pub fn publish(&self) -> Duration {
        let time =
            machine().now(HostClock::Thread) + Duration::from_nanos(self.earlier.load(SeqCst));
        self.nanos.store(time.as_nanos() as u64, SeqCst);
        time
    }
}

impl Thread {
    fn ask_for_time(self: &Arc<Self>) {
        if !self.time.wanted.swap(true, SeqCst) {
            let this = self.clone();
            // A thread that has ended keeps its last answer.
            let _ = self.add_task_work(move || {
                this.time.wanted.store(false, SeqCst);
                this.time.publish();
            });
        }
    }
}

impl Task {
    /// Sleeps until `clock` reads `end`.
    pub fn sleep_until(&self, clock: &Clock, end: Duration) -> Result {
        loop {
            let left = end.saturating_sub(clock.read(self)?);
            if left.is_zero() {
                return Ok(());
            }
            match self.park(&mut [], Some(clock.next_look(&self.kernel, left))) {
                Ok(()) | Err(Errno::TIMEDOUT) => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Process {
    /// The processor time of all its threads, past and present.
    pub fn processor_time(&self) -> Duration {
        let earlier = self.family.lock().usage;
        let living = self.threads.lock().members.values().next().cloned();
        earlier.user + earlier.system + living.map_or(Duration::ZERO, |one| one.host.space_time())
    }
}

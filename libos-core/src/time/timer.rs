//! A POSIX timer or an interval timer, like Linux's `k_itimer`. It runs on any clock, and signals a
//! process.
//!
//! `Timer::state` is locked before `Process::threads` and `ThreadSignals::pending`.

use alloc::sync::{Arc, Weak};
use core::time::Duration;

use linux_raw_sys::general as linux;

use super::{Alarm, AlarmKey, Clock};
use crate::Kernel;
use crate::abi::Result;
use crate::abi::signal::{SigInfo, Signal};
use crate::process::{Limit, Process, Resource, Task, Thread};
use crate::signal::Pending;
use crate::sync::Mutex;

/// The least time between two expiries that are signalled, so that a tiny interval cannot keep the
/// event loop busy. Those in between are overruns.
const LEAST_GAP: Duration = Duration::from_micros(100);
/// The same, while the last signal has not been taken.
const LEAST_GAP_WHILE_PENDING: Duration = Duration::from_millis(1);

/// What a timer does when it expires.
pub enum Expiry {
    Nothing,
    /// For `setitimer`.
    Signal(Signal),
    /// For `timer_create`: at most one signal waits, and it counts the overruns.
    Counted {
        id: i32,
        signal: Signal,
        value: u64,
        thread: Option<Weak<Thread>>,
    },
    /// For `RLIMIT_CPU`.
    EnforceLimit,
}

/// When a timer expires next, if `value` is not zero, and how often after that.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    pub value: Duration,
    pub interval: Duration,
}

pub struct Timer {
    process: Weak<Process>,
    pub(super) clock: Clock,
    pub(super) expiry: Expiry,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The next expiry, and the clock that it is a reading of.
    pub(super) next: Option<(Clock, Duration)>,
    pub(super) interval: Duration,
    pub(super) alarm: Option<AlarmKey>,
    /// The overruns of the latest signal, and of the one before.
    pub(super) overruns: [i32; 2],
}

impl State {
    /// Moves the next expiry past `now`, and returns how many there have been.
    fn catch_up(&mut self, now: Duration) -> u128 {
        let Some((_, next)) = self.next.as_mut().filter(|(_, next)| *next <= now) else { return 0 };
        if self.interval.is_zero() {
            self.next = None;
            return 1;
        }
        let (late, interval) = ((now - *next).as_nanos(), self.interval.as_nanos());
        *next = now.saturating_add(self.interval - Duration::from_nanos_u128(late % interval));
        late / interval + 1
    }
}

impl Timer {
    pub fn new(process: &Arc<Process>, clock: Clock, expiry: Expiry) -> Arc<Self> {
        Arc::new(Self { process: Arc::downgrade(process), clock, expiry, state: Mutex::default() })
    }

    /// The time that is left, and the interval.
    pub fn get(&self, task: &Task) -> Setting {
        let (next, interval) = {
            let state = self.state.lock();
            (state.next.clone(), state.interval)
        };
        let value = next.and_then(|(clock, next)| {
            let now = clock.read(task).ok()?;
            let mut ahead = State { next: Some((clock, next)), interval, ..State::default() };
            ahead.catch_up(now);
            // One that is due but has yet to be signalled is still running.
            let announces = !matches!(self.expiry, Expiry::Nothing);
            ahead.next.map(|(_, next)| next - now).or(announces.then_some(Duration::from_micros(1)))
        });
        Setting { value: value.unwrap_or_default(), interval }
    }

    /// Starts or stops the timer, and returns how it stood. An `absolute` value is a time of day.
    pub fn set(self: &Arc<Self>, task: &Task, new: Setting, absolute: bool) -> Result<Setting> {
        let old = self.get(task);
        if new.value.is_zero() {
            self.stop(&task.kernel);
            return Ok(old);
        }
        let clock = if absolute { self.clock.clone() } else { self.clock.steady() };
        let now = clock.read(task)?;
        let next = if absolute { new.value } else { now.saturating_add(new.value) };
        self.start(&task.kernel, (clock, next), new.interval, now);
        Ok(old)
    }

    /// Starts the timer, on a clock that now reads `now`.
    pub(super) fn start(
        self: &Arc<Self>,
        kernel: &Kernel,
        next: (Clock, Duration),
        interval: Duration,
        now: Duration,
    ) {
        let mut state = self.state.lock();
        self.clear(kernel, &mut state);
        (state.next, state.interval) = (Some(next), interval);
        if !matches!(self.expiry, Expiry::Nothing) {
            self.advance(kernel, &mut state, now);
        }
    }

    pub fn stop(&self, kernel: &Kernel) {
        self.clear(kernel, &mut self.state.lock());
    }

    /// How many expiries the last signal to be taken stood for, beyond its own.
    pub fn overruns(&self) -> i32 {
        let state = self.state.lock();
        let waiting = self.in_queue(|queue| queue.iter_mut().any(|info| self.sent(info)));
        state.overruns[usize::from(waiting == Some(true))]
    }

    fn clear(&self, kernel: &Kernel, state: &mut State) {
        if let Some(alarm) = core::mem::take(state).alarm {
            kernel.alarms.cancel(alarm);
        }
        self.in_queue(|queue| queue.discard(|info| self.sent(info)));
    }

    /// Signals the expiries up to `now`, and sets an alarm for the next.
    fn advance(self: &Arc<Self>, kernel: &Kernel, state: &mut State, now: Duration) {
        let gap = match (state.catch_up(now), self.process.upgrade()) {
            (0, _) | (_, None) => Duration::ZERO,
            (count, Some(process)) => self.notify_expiry(kernel, &process, state, count),
        };
        state.alarm = state.next.as_ref().map(|(clock, next)| {
            let look = clock.next_look(kernel, next.saturating_sub(now).max(gap));
            kernel.alarms.set(look, Arc::downgrade(self) as _)
        });
    }

    /// Returns the least time until the next signal.
    fn notify_expiry(
        &self,
        kernel: &Kernel,
        process: &Arc<Process>,
        state: &mut State,
        count: u128,
    ) -> Duration {
        let count = i32::try_from(count - 1).unwrap_or(i32::MAX);
        match &self.expiry {
            Expiry::Nothing => {}
            Expiry::Signal(signal) => kernel.notify(process, SigInfo::from_kernel(*signal)),
            Expiry::EnforceLimit => enforce_limit(kernel, process),
            Expiry::Counted { id, signal, value, thread } => {
                let total = state.overruns[0].saturating_add(count).saturating_add(1);
                let recount = |queue: &mut Pending| {
                    let waiting = queue.iter_mut().find(|info| self.sent(info));
                    waiting.map(|info| info.fields[0] = SigInfo::pair(*id as u32, total as u32))
                };
                if self.in_queue(recount).flatten().is_some() {
                    state.overruns[0] = total;
                    return LEAST_GAP_WHILE_PENDING;
                }
                state.overruns = [count, state.overruns[0]];
                let fields = [SigInfo::pair(*id as u32, count as u32), *value, 0, 0];
                let info = SigInfo::new(*signal, linux::SI_TIMER, fields);
                match thread.as_ref().map(Weak::upgrade) {
                    None => kernel.notify(process, info),
                    // A timer's signal is never refused.
                    Some(Some(thread)) => _ = kernel.signal_thread(&thread, info),
                    Some(None) => {}
                }
            }
        }
        LEAST_GAP
    }

    /// Runs `action` on the queue in which a counted signal of this timer would wait.
    fn in_queue<T>(&self, action: impl FnOnce(&mut Pending) -> T) -> Option<T> {
        let Expiry::Counted { thread, .. } = &self.expiry else { return None };
        Some(match thread {
            Some(thread) => action(&mut thread.upgrade()?.signals.pending.lock()),
            None => action(&mut self.process.upgrade()?.threads.lock().pending),
        })
    }

    fn sent(&self, info: &SigInfo) -> bool {
        info.code == linux::SI_TIMER
            && matches!(self.expiry, Expiry::Counted { id, .. } if id == info.fields[0] as i32)
    }
}

impl Alarm for Timer {
    fn fire(self: Arc<Self>, kernel: &Kernel, key: AlarmKey) {
        let mut state = self.state.lock();
        if state.alarm != Some(key) {
            return;
        }
        match state.next.as_ref().and_then(|(clock, _)| clock.read_cached()) {
            Some(now) => self.advance(kernel, &mut state, now),
            None => (state.next, state.alarm) = (None, None),
        }
    }
}

/// Kills a process at its hard limit. Before that it gets a warning, and one more second.
fn enforce_limit(kernel: &Kernel, process: &Arc<Process>) {
    let Limit { soft, hard } = process.limits.get(Resource::CpuTime);
    let signal = if process.processor_time().as_secs() >= hard {
        Signal::KILL
    } else {
        process.limits.set(Resource::CpuTime, Limit { soft: soft.saturating_add(1), hard });
        Signal::XCPU
    };
    kernel.notify(process, SigInfo::from_kernel(signal));
}

//! `timerfd`, like Linux's `fs/timerfd.c`.
//!
//! Expiries are counted from the clock when someone asks. An alarm wakes readers only for the first
//! since the last read, so a short interval costs nothing while nobody reads.

use alloc::sync::{Arc, Weak};
use core::time::Duration;

use zerocopy::IntoBytes;

use super::saved;
use crate::Kernel;
use crate::abi::fs::Whence;
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io};
use crate::guest::Sink;
use crate::pal::{HostClock, machine};
use crate::process::Task;
use crate::sync::Mutex;
use crate::time::{Alarm, AlarmKey, Instant, Setting};
use crate::wait::{Sources, WaitQueue};

pub struct TimerFd {
    pub(super) clock: HostClock,
    kernel: Weak<Kernel>,
    pub(super) timer: Arc<Timer>,
}

#[derive(Default)]
pub(super) struct Timer {
    pub(super) state: Mutex<State>,
    queue: WaitQueue,
}

#[derive(Default)]
pub(super) struct State {
    /// The next expiry, and the clock that it is a reading of.
    pub(super) next: Option<(HostClock, Duration)>,
    pub(super) interval: Duration,
    pub(super) unread: u64,
    pub(super) alarm: Option<AlarmKey>,
}

impl State {
    /// Counts the expiries so far, and returns how long it is to the next.
    fn catch_up(&mut self) -> Option<Duration> {
        let (clock, next) = self.next?;
        let now = machine().now(clock);
        if now < next {
            return Some(next - now);
        }
        let (late, interval) = ((now - next).as_nanos(), self.interval.as_nanos());
        self.unread =
            self.unread.saturating_add(1 + late.checked_div(interval).unwrap_or(0) as u64);
        let into_period = late.checked_rem(interval).map(Duration::from_nanos_u128);
        let left = into_period.map(|into_period| self.interval - into_period);
        self.next = left.map(|left| (clock, now.saturating_add(left)));
        left
    }

    fn setting(&mut self) -> Setting {
        Setting { value: self.catch_up().unwrap_or_default(), interval: self.interval }
    }
}

impl Timer {
    /// Wakes readers if there are unread expiries, or else sets an alarm for the next.
    pub(super) fn notify_expiry(self: &Arc<Self>, kernel: &Kernel, state: &mut State) {
        if let Some(alarm) = state.alarm.take() {
            kernel.alarms.cancel(alarm);
        }
        let left = state.catch_up();
        if state.unread > 0 {
            self.queue.notify(Events::IN);
        } else if let Some(left) = left {
            state.alarm = Some(kernel.alarms.set(Instant::now() + left, Arc::downgrade(self) as _));
        }
    }
}

impl Alarm for Timer {
    fn fire(self: Arc<Self>, kernel: &Kernel, key: AlarmKey) {
        let mut state = self.state.lock();
        if state.alarm == Some(key) {
            self.notify_expiry(kernel, &mut state);
        }
    }
}

impl TimerFd {
    pub fn new(task: &Task, clock: HostClock) -> Self {
        Self { clock, kernel: Arc::downgrade(&task.kernel), timer: Arc::default() }
    }

    pub fn get(&self) -> Setting {
        self.timer.state.lock().setting()
    }

    /// Starts or stops the timer, and returns how it stood. An `absolute` value is a time of day.
    pub fn set(&self, task: &Task, new: Setting, absolute: bool) -> Setting {
        let mut state = self.timer.state.lock();
        let old = state.setting();
        state.next = match new.value {
            Duration::ZERO => None,
            time if absolute => Some((self.clock, time)),
            delay => Some((HostClock::Monotonic, (Instant::now() + delay).0)),
        };
        (state.interval, state.unread) = (new.interval, 0);
        self.timer.notify_expiry(&task.kernel, &mut state);
        old
    }
}

impl FileOps for TimerFd {
    fn save(&self, _: &mut Saver<'_>, _: &Arc<File>) -> CheckpointResult<FileState> {
        let State { next, interval, unread, .. } = *self.timer.state.lock();
        Ok(FileState::Event(saved::File::Timer { clock: self.clock, next, interval, unread }))
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        if into.remaining() < size_of::<u64>() {
            return Err(Errno::INVAL);
        }
        let mut state = self.timer.state.lock();
        state.catch_up();
        let count = core::mem::take(&mut state.unread);
        if count == 0 {
            return Err(Errno::AGAIN);
        }
        self.timer.notify_expiry(&io.task.kernel, &mut state);
        into.write_all(count.as_bytes()).map(|()| size_of::<u64>())
    }

    fn seek(&self, _offset: i64, _whence: Whence) -> Result<u64> {
        Ok(0)
    }

    fn ready(&self, _task: &Task) -> Events {
        let mut state = self.timer.state.lock();
        state.catch_up();
        Events::IN.when(state.unread > 0)
    }

    fn sources(&self, _task: &Task) -> Option<Sources> {
        Some((&self.timer.queue).into())
    }

    fn release(&self) {
        let State { alarm, .. } = core::mem::take(&mut *self.timer.state.lock());
        if let (Some(alarm), Some(kernel)) = (alarm, self.kernel.upgrade()) {
            kernel.alarms.cancel(alarm);
        }
    }
}

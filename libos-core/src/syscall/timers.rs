//! `alarm`, `setitimer` and `timer_create`.

use alloc::sync::Arc;
use core::time::Duration;

use linux_raw_sys::general as linux;

use crate::abi::signal::Signal;
use crate::abi::time::{SigEvent, TimerValue, Timespec, Timeval};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::process::Task;
use crate::time::{Clock, Expiry, Setting};

calls! {
    alarm: Full,
    getitimer: Full,
    setitimer: Partial("`ITIMER_VIRTUAL` counts system time too."),
    timer_create: Partial("The alarm clocks are refused."),
    timer_settime: Full,
    timer_gettime: Full,
    timer_getoverrun: Full,
    timer_delete: Full,
}

impl<T: From<Duration>> From<Setting> for TimerValue<T> {
    fn from(setting: Setting) -> Self {
        Self { interval: setting.interval.into(), value: setting.value.into() }
    }
}

/// `alarm(2)`
fn alarm(task: &Task, seconds: u32) -> Result<u64> {
    let new = Setting { value: Duration::from_secs(seconds.into()), interval: Duration::ZERO };
    let left = task.process.interval_timer(linux::ITIMER_REAL)?.set(task, new, false)?.value;
    // Zero would say that there was no alarm.
    let nearest = left.saturating_add(Duration::from_millis(500)).as_secs();
    Ok(nearest.max(u64::from(!left.is_zero())))
}

/// `getitimer(2)`
fn getitimer(task: &Task, which: u32, current: Ptr<TimerValue<Timeval>>) -> Result {
    current.write(&task.process.interval_timer(which)?.get(task).into())
}

/// `setitimer(2)`
fn setitimer(
    task: &Task,
    which: u32,
    new: Ptr<TimerValue<Timeval>>,
    old: Ptr<TimerValue<Timeval>>,
) -> Result {
    let new = new.read_optional()?.unwrap_or_default();
    let new = Setting { value: new.value.duration()?, interval: new.interval.duration()? };
    old.write_optional(&task.process.interval_timer(which)?.set(task, new, false)?.into())
}

/// `timer_create(2)`
fn timer_create(task: &Task, clock: i32, event: Ptr<SigEvent>, created: Ptr<i32>) -> Result {
    let event = event.read_optional()?;
    let clock = Clock::for_waiting(task, clock)?;
    let thread = match event {
        Some(SigEvent { notify: linux::SIGEV_THREAD_ID, thread, .. }) => {
            let group = task.process.threads.lock();
            Some(Arc::downgrade(group.members.get(&thread).ok_or(Errno::INVAL)?))
        }
        _ => None,
    };
    let id = task.process.create_timer(clock, |id| {
        let Some(SigEvent { notify, signal, value, .. }) = event else {
            return Ok(Expiry::Counted { id, signal: Signal::ALRM, value: id as u64, thread });
        };
        match notify {
            linux::SIGEV_NONE => Ok(Expiry::Nothing),
            linux::SIGEV_SIGNAL | linux::SIGEV_THREAD | linux::SIGEV_THREAD_ID => {
                Ok(Expiry::Counted { id, signal: Signal::new(signal)?, value, thread })
            }
            _ => Err(Errno::INVAL),
        }
    })?;
    created.write(&id).or_else(|error| timer_delete(task, id).and(Err(error)))
}

/// `timer_settime(2)`
fn timer_settime(
    task: &Task,
    id: i32,
    flags: u32,
    new: Ptr<TimerValue<Timespec>>,
    old: Ptr<TimerValue<Timespec>>,
) -> Result {
    let new = new.read_optional()?.ok_or(Errno::INVAL)?;
    let new = Setting { value: new.value.duration()?, interval: new.interval.duration()? };
    let absolute = flags & linux::TIMER_ABSTIME != 0;
    old.write_optional(&task.process.timers.get(id)?.set(task, new, absolute)?.into())
}

/// `timer_gettime(2)`
fn timer_gettime(task: &Task, id: i32, current: Ptr<TimerValue<Timespec>>) -> Result {
    current.write(&task.process.timers.get(id)?.get(task).into())
}

/// `timer_getoverrun(2)`
fn timer_getoverrun(task: &Task, id: i32) -> Result<i32> {
    Ok(task.process.timers.get(id)?.overruns())
}

/// `timer_delete(2)`
fn timer_delete(task: &Task, id: i32) -> Result {
    task.process.timers.delete(&task.kernel, id)
}

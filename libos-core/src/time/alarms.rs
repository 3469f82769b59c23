//! Alarms: the kernel's own timers, like Linux's `hrtimer`s. One fires at a set time although no
//! thread is waiting for it.
//!
//! The sandbox's event loop fires them. It has no guest, so an alarm cannot touch guest memory.

use alloc::collections::BTreeMap;
use alloc::sync::{Arc, Weak};

use super::Instant;
use crate::Kernel;
use crate::pal::HostThread;
use crate::sync::{Mutex, MutexGuard};

pub trait Alarm: Send + Sync {
    /// Called with no lock held, and perhaps just after `key` was cancelled.
    fn fire(self: Arc<Self>, kernel: &Kernel, key: AlarmKey);
}

/// One setting of an alarm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AlarmKey {
    pub due: Instant,
    serial: u64,
}

pub struct Alarms {
    event_loop: Arc<dyn HostThread>,
    schedule: Mutex<Schedule>,
    /// Held while any alarm fires.
    firing: Mutex<()>,
}

/// No alarm fires while this exists. Those that fall due meanwhile fire afterwards.
pub struct PauseGuard<'a> {
    alarms: &'a Alarms,
    firing: Option<MutexGuard<'a, ()>>,
}

impl Drop for PauseGuard<'_> {
    fn drop(&mut self) {
        self.firing = None;
        self.alarms.event_loop.wake();
    }
}

#[derive(Default)]
struct Schedule {
    alarms: BTreeMap<AlarmKey, Weak<dyn Alarm>>,
    last_serial: u64,
    /// When the event loop will look next without being woken.
    next_look: Option<Instant>,
}

impl Alarms {
    pub fn new(event_loop: Arc<dyn HostThread>) -> Self {
        Self { event_loop, schedule: Mutex::default(), firing: Mutex::default() }
    }

    pub fn pause(&self) -> PauseGuard<'_> {
        PauseGuard { alarms: self, firing: Some(self.firing.lock()) }
    }

    /// Fires `alarm` once, at `due`, if it still exists.
    pub fn set(&self, due: Instant, alarm: Weak<dyn Alarm>) -> AlarmKey {
        let mut schedule = self.schedule.lock();
        schedule.last_serial += 1;
        let key = AlarmKey { due, serial: schedule.last_serial };
        schedule.alarms.insert(key, alarm);
        if schedule.next_look.is_none_or(|look| due < look) {
            schedule.next_look = Some(due);
            drop(schedule);
            self.event_loop.wake();
        }
        key
    }

    pub fn cancel(&self, key: AlarmKey) {
        self.schedule.lock().alarms.remove(&key);
    }

    /// Fires those that are due, and returns when the next one is.
    pub fn fire(&self, kernel: &Kernel) -> Option<Instant> {
        let (_firing, now) = (self.firing.try_lock()?, Instant::now());
        loop {
            let mut schedule = self.schedule.lock();
            schedule.next_look = schedule.alarms.first_key_value().map(|(key, _)| key.due);
            if schedule.next_look.is_none_or(|due| due > now) {
                return schedule.next_look;
            }
            let (key, alarm) = schedule.alarms.pop_first()?;
            drop(schedule);
            if let Some(alarm) = alarm.upgrade() {
                alarm.fire(kernel, key);
            }
        }
    }
}

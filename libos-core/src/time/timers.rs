//! The timers of one process. A forked child starts with none.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use linux_raw_sys::general as linux;

use super::{Clock, Expiry, Timer};
use crate::Kernel;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::pal::HostClock;
use crate::process::{Limit, Process, Resource};
use crate::sync::Mutex;

#[derive(Default)]
pub struct Timers(pub(super) Mutex<Table>);

#[derive(Default)]
pub(super) struct Table {
    /// By `ITIMER_*`.
    pub(super) intervals: [Option<Arc<Timer>>; 3],
    pub(super) processor_limit: Option<Arc<Timer>>,
    /// Those from `timer_create`.
    pub(super) created: BTreeMap<i32, Arc<Timer>>,
    pub(super) next_id: i32,
}

impl Timers {
    pub fn get(&self, id: i32) -> Result<Arc<Timer>> {
        self.0.lock().created.get(&id).cloned().ok_or(Errno::INVAL)
    }

    pub fn delete(&self, kernel: &Kernel, id: i32) -> Result {
        let timer = self.0.lock().created.remove(&id).ok_or(Errno::INVAL)?;
        timer.stop(kernel);
        Ok(())
    }

    /// Deletes those from `timer_create`. The rest run on in the new program.
    pub fn on_exec(&self, kernel: &Kernel) {
        let created = mem::take(&mut self.0.lock().created);
        created.values().for_each(|timer| timer.stop(kernel));
    }

    pub fn on_exit(&self, kernel: &Kernel) {
        let Table { intervals, processor_limit, created, .. } = mem::take(&mut *self.0.lock());
        let all = intervals.iter().flatten().chain(&processor_limit).chain(created.values());
        all.for_each(|timer| timer.stop(kernel));
    }
}

impl Process {
    fn clock(self: &Arc<Self>) -> Clock {
        Clock::Process(Arc::downgrade(self))
    }

    /// The timer that `setitimer` calls `which`.
    pub fn interval_timer(self: &Arc<Self>, which: u32) -> Result<Arc<Timer>> {
        let (clock, signal) = match which {
            linux::ITIMER_REAL => (Clock::Host(HostClock::Monotonic), Signal::ALRM),
            linux::ITIMER_VIRTUAL => (self.clock(), Signal::VTALRM),
            linux::ITIMER_PROF => (self.clock(), Signal::PROF),
            _ => return Err(Errno::INVAL),
        };
        let slot = &mut self.timers.0.lock().intervals[which as usize];
        Ok(slot.get_or_insert_with(|| Timer::new(self, clock, Expiry::Signal(signal))).clone())
    }

    /// Makes a timer, which does what `expiry` says for its ID, and returns that ID.
    pub fn create_timer(
        self: &Arc<Self>,
        clock: Clock,
        expiry: impl FnOnce(i32) -> Result<Expiry>,
    ) -> Result<i32> {
        const MOST: u64 = 1 << 20;
        // Each timer has a place in the signal queue set aside for it.
        let limit = self.limit(Resource::PendingSignals).min(MOST);
        let mut table = self.timers.0.lock();
        if table.created.len() as u64 >= limit {
            return Err(Errno::AGAIN);
        }
        let mut ids = (table.next_id..=i32::MAX).chain(0..);
        let id = ids.find(|id| !table.created.contains_key(id)).ok_or(Errno::AGAIN)?;
        table.created.insert(id, Timer::new(self, clock, expiry(id)?));
        table.next_id = id.checked_add(1).unwrap_or(0);
        Ok(id)
    }

    /// Starts to enforce `RLIMIT_CPU`, once it has been changed or inherited.
    pub fn watch_processor_limit(self: &Arc<Self>, kernel: &Kernel) {
        let seconds = self.limit(Resource::CpuTime);
        let new =
            (seconds != Limit::NONE).then(|| Timer::new(self, self.clock(), Expiry::EnforceLimit));
        let old = mem::replace(&mut self.timers.0.lock().processor_limit, new.clone());
        if let Some(old) = old {
            old.stop(kernel);
        }
        if let Some(timer) = new {
            let first = (self.clock(), Duration::from_secs(seconds).max(Duration::from_nanos(1)));
            timer.start(kernel, first, Duration::from_secs(1), self.processor_time());
        }
    }
}

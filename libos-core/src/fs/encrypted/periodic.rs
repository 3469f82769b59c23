//! The periodic commit, which bounds what a power cut can lose, and what a kill can of the stores
//! through mappings.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::mem;
use core::time::Duration;

use super::Volume;
use crate::Kernel;
use crate::pal::{HostThread, Space, machine};
use crate::time::{Alarm, AlarmKey, Instant};

/// How long a change that nobody syncs waits for its commit.
const COMMIT_DELAY: Duration = Duration::from_secs(5);

/// No host says which pages of a mapping have changed, so a scan reads them all. It does this many
/// bytes at a time, with a pause in which other calls get the lock.
const SCAN_STEP: u64 = 4 << 20;
const SCAN_PAUSE: Duration = Duration::from_micros(200);

/// The next scan waits this many times as long as the last one held the lock.
const SCAN_REST: u32 = 9;

#[derive(Default)]
pub struct Schedule {
    /// An alarm is set, or its commit is under way.
    is_armed: bool,
    next_scan: Option<Instant>,
}

impl Schedule {
    /// Returns whether the caller is to set the alarm.
    pub fn arm(&mut self) -> bool {
        !mem::replace(&mut self.is_armed, true)
    }
}

impl Volume {
    pub(super) fn set_alarm(self: &Arc<Self>) {
        if let Some(kernel) = self.kernel.upgrade() {
            kernel.alarms.set(Instant::now() + COMMIT_DELAY, Arc::downgrade(self) as _);
        }
    }

    /// A failure here comes again at the next sync.
    fn commit(self: &Arc<Self>, thread: &dyn HostThread) {
        if self.with(|state| state.schedule.next_scan).is_none_or(|due| due <= Instant::now()) {
            let spent = self.scan_mappings(thread);
            self.with(|state| state.schedule.next_scan = Some(Instant::now() + spent * SCAN_REST));
        }
        self.with(|state| {
            let _ = state.store.sync();
            state.schedule.is_armed = false;
        });
    }

    /// Writes back the stores through mappings. Returns how long it has held the lock.
    fn scan_mappings(self: &Arc<Self>, thread: &dyn HostThread) -> Duration {
        let mut spent = Duration::ZERO;
        for inode in self.with(|state| state.writable_files()) {
            let mut next = Some(0);
            while let Some(offset) = next {
                self.with(|state| {
                    let start = Instant::now();
                    next = state.write_back_some(inode, offset, SCAN_STEP);
                    spent += Instant::now().0.saturating_sub(start.0);
                });
                thread.park(&mut [], Some(SCAN_PAUSE));
            }
        }
        spent
    }
}

impl Alarm for Volume {
    fn fire(self: Arc<Self>, _: &Kernel, _: AlarmKey) {
        // The event loop must not wait for a disk.
        let thread = machine().new_thread();
        let (volume, itself) = (self.clone(), thread.clone());
        if thread.start(Space::Empty, Box::new(move || volume.commit(&*itself))).is_err() {
            self.set_alarm();
        }
    }
}

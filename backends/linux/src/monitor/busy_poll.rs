//! Busy polling, like Linux's `busy_poll`: while calls come close together, the monitor looks for
//! the next one for a moment before it sleeps. Waking an idle processor costs more than most calls.

use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, Timespec, poll};
use rustix::io::{Result, retry_on_intr};

/// How close together calls must come, and for how long the monitor then looks.
const WINDOW: Duration = Duration::from_micros(150);

#[derive(Default)]
pub struct BusyPoll {
    last_call: Option<Instant>,
    until: Option<Instant>,
}

impl BusyPoll {
    /// A call has just been answered.
    pub fn note_call(&mut self) {
        let now = Instant::now();
        let is_close = self.last_call.replace(now).is_some_and(|last| now - last < WINDOW);
        self.until = is_close.then(|| now + WINDOW);
    }

    /// Whether another call is likely soon. A guest that is waiting for this processor comes first.
    pub fn looks_again(&self) -> bool {
        let is_likely = self.until.is_some_and(|until| Instant::now() < until);
        if is_likely {
            thread::yield_now();
        }
        is_likely
    }

    /// `poll`, with no timeout.
    pub fn wait(&self, sources: &mut [PollFd<'_>]) -> Result<()> {
        while self.looks_again() {
            if retry_on_intr(|| poll(sources, Some(&Timespec::default())))? > 0 {
                return Ok(());
            }
        }
        retry_on_intr(|| poll(sources, None)).map(drop)
    }
}

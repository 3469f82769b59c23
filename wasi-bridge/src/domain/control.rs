//! A thread's control stack: the proxied calls that it is in, and when each must end.
//!
//! A call's time is counted from when somebody first asks about it, which is within a tick of its
//! start. A deadline is therefore never early, and a short call reads no clock.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::epoch::EpochTicker;
use super::fault::{Fault, Result};

pub const MAX_DEPTH: usize = 8;

pub struct Control {
    frames: RefCell<Vec<Frame>>,
    ticker: Arc<EpochTicker>,
    is_watched: Cell<bool>,
}

struct Frame {
    deadline: Duration,
    since: Option<Instant>,
}

impl Control {
    pub fn new(ticker: Arc<EpochTicker>) -> Self {
        Self { frames: Vec::with_capacity(MAX_DEPTH).into(), ticker, is_watched: false.into() }
    }

    #[inline]
    pub fn push(&self, deadline: Duration) -> Result {
        let mut frames = self.frames.borrow_mut();
        if frames.len() == MAX_DEPTH {
            return Err(Fault::Depth);
        }
        frames.push(Frame { deadline, since: None });
        Ok(())
    }

    /// Ends the innermost call, and fails if it is late.
    #[inline]
    pub fn pop(&self) -> Result {
        let mut frames = self.frames.borrow_mut();
        let frame = frames.pop();
        if frames.is_empty() && self.is_watched.replace(false) {
            self.ticker.unwatch();
        }
        match frame {
            Some(Frame { deadline, since: Some(since) }) if since.elapsed() >= deadline => {
                Err(Fault::Deadline)
            }
            _ => Ok(()),
        }
    }

    /// Has the ticker run until this thread is back in its program.
    pub fn watch(&self) -> io::Result<()> {
        if !self.is_watched.get() {
            self.ticker.watch()?;
            self.is_watched.set(true);
        }
        Ok(())
    }

    /// What the innermost call has left. An outer call that is late does not cut it short, since
    /// that would let one domain end another.
    pub fn time_left(&self) -> Option<Duration> {
        let (now, mut left) = (Instant::now(), None);
        for Frame { deadline, since } in self.frames.borrow_mut().iter_mut() {
            left = Some(deadline.saturating_sub(now - *since.get_or_insert(now)));
        }
        left
    }
}

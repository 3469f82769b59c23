//! Pending signals, like Linux's `struct sigpending`.

use alloc::collections::VecDeque;

use linux_raw_sys::general as linux;

use crate::abi::signal::{SigInfo, SigSet, Signal};
use crate::abi::{Errno, Result};

/// Faults are taken before anything else, so that their handlers see the faulting context.
const SYNCHRONOUS: SigSet =
    SigSet::of(&[Signal::SEGV, Signal::BUS, Signal::ILL, Signal::TRAP, Signal::FPE, Signal::SYS]);

#[derive(Default)]
pub struct Pending {
    set: SigSet,
    queue: VecDeque<SigInfo>,
}

impl Pending {
    pub fn set(&self) -> SigSet {
        self.set
    }

    /// Adds a signal. Only real-time signals and those of timers queue behind their like, and the
    /// former only while fewer than `limit` are waiting.
    pub(super) fn push(&mut self, info: SigInfo, limit: u64) -> Result {
        let signal = info.signal();
        if info.code != linux::SI_TIMER {
            let full = signal.is_real_time() && self.queue.len() as u64 >= limit;
            if full && info.code != linux::SI_USER as i32 {
                return Err(Errno::AGAIN);
            }
            if self.set.contains(signal) && (full || !signal.is_real_time()) {
                return Ok(());
            }
        }
        self.set = self.set | signal;
        self.queue.push_back(info);
        Ok(())
    }

    /// Removes the first signal that is in `wanted`.
    pub(super) fn take(&mut self, wanted: SigSet) -> Option<SigInfo> {
        let ready = self.set & wanted;
        let signal = (ready & SYNCHRONOUS).first().or(ready.first())?;
        let is_it = |info: &SigInfo| info.signal() == signal;
        let info = self.queue.remove(self.queue.iter().position(is_it)?);
        if !self.queue.iter().any(is_it) {
            self.set = self.set - signal;
        }
        info
    }

    pub fn iter(&self) -> impl Iterator<Item = &SigInfo> {
        self.queue.iter()
    }

    /// The waiting signals, for a timer to count its overruns in.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut SigInfo> {
        self.queue.iter_mut()
    }

    /// Removes each signal that `unwanted` picks.
    pub fn discard(&mut self, unwanted: impl Fn(&SigInfo) -> bool) {
        self.queue.retain(|info| !unwanted(info));
        self.set = self.queue.iter().fold(SigSet::EMPTY, |set, info| set | info.signal());
    }
}

impl FromIterator<SigInfo> for Pending {
    fn from_iter<I: IntoIterator<Item = SigInfo>>(signals: I) -> Self {
        let queue: VecDeque<_> = signals.into_iter().collect();
        Self { set: queue.iter().fold(SigSet::EMPTY, |set, info| set | info.signal()), queue }
    }
}

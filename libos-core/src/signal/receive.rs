//! A thread's signal mask, and dequeuing its pending signals, like Linux's `dequeue_signal`.

use core::sync::atomic::Ordering::SeqCst;

use crate::abi::Result;
use crate::abi::signal::{SigAction, SigInfo, SigSet, Signal};
use crate::process::Task;
use crate::time::Instant;

impl Task {
    pub fn signal_mask(&self) -> SigSet {
        self.thread.signals.mask()
    }

    pub fn set_signal_mask(&self, mask: SigSet) {
        let mask = mask - SigSet::UNBLOCKABLE;
        let old = SigSet(self.thread.signals.mask.swap(mask.0, SeqCst));
        if mask == old {
            return;
        }
        let group = self.process.threads.lock();
        let pending = group.pending.set() | self.thread.signals.pending.lock().set();
        if !(pending - mask).is_empty() {
            self.thread.set_attention(true);
        }
        // This thread may have been chosen for a signal that it will no longer take.
        group.retarget(mask - old);
    }

    /// Uses `mask` until the call in progress is over, and for any handler that ends it.
    pub fn mask_for_this_call(&self, mask: SigSet) {
        self.saved_mask.set(Some(self.signal_mask()));
        self.set_signal_mask(mask);
    }

    /// The signals that are pending for this thread or its process, blocked or not.
    pub fn pending_signals(&self) -> SigSet {
        let group = self.process.threads.lock();
        group.pending.set() | self.thread.signals.pending.lock().set()
    }

    /// Whether `signal` would neither stop the thread nor run a handler, were it sent now.
    pub fn blocks_or_ignores(&self, signal: Signal) -> bool {
        self.signal_mask().contains(signal)
            || self.process.action(signal).handler == SigAction::IGNORE
    }

    /// Whether a call that would wait must unwind instead.
    #[inline]
    pub fn interrupted(&self) -> bool {
        self.thread.needs_attention() && self.confirm_attention()
    }

    /// Another thread may have taken the signal that this one was alerted to.
    fn confirm_attention(&self) -> bool {
        self.thread.set_attention(false);
        self.thread.task_works.run();
        let due = self.thread.is_exiting()
            || !(self.pending_signals() - self.signal_mask()).is_empty()
            || self.process.threads.lock().stopped
            || self.must_freeze();
        if due {
            self.thread.set_attention(true);
        }
        due
    }

    /// Removes a pending signal that is in `wanted`, blocked or not.
    pub fn take_signal(&self, wanted: SigSet) -> Option<SigInfo> {
        let mut group = self.process.threads.lock();
        let own = self.thread.signals.pending.lock().take(wanted);
        own.or_else(|| group.pending.take(wanted))
    }

    /// Waits for a signal in `wanted`, and takes it in place of its handler.
    pub fn await_signal(&self, wanted: SigSet, deadline: Option<Instant>) -> Result<SigInfo> {
        let wanted = wanted - SigSet::UNBLOCKABLE;
        self.thread.signals.awaited.store(wanted.0, SeqCst);
        let outcome = loop {
            if let Some(info) = self.take_signal(wanted) {
                break Ok(info);
            }
            if let Err(error) = self.park(&mut [], deadline) {
                break self.take_signal(wanted).ok_or(error);
            }
        };
        self.thread.signals.awaited.store(0, SeqCst);
        self.process.threads.lock().retarget(wanted);
        outcome
    }
}

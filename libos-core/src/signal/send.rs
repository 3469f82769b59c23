//! Sending signals, like Linux's `send_signal_locked`. Permission has been checked by the time
//! these run.

use alloc::sync::Arc;
use alloc::vec::Vec;

use linux_raw_sys::general as linux;

use super::{Effect, STOPPING};
use crate::Kernel;
use crate::abi::Result;
use crate::abi::signal::{SigAction, SigInfo, SigSet, Signal};
use crate::process::{Event, Pid, Process, Resource, Status, Task, Thread, ThreadGroup};

impl Kernel {
    /// Sends a signal to a process, for any one of its threads to take.
    pub(crate) fn signal_process(&self, process: &Arc<Process>, info: SigInfo) -> Result {
        self.send(process, None, info)
    }

    pub(crate) fn signal_thread(&self, thread: &Arc<Thread>, info: SigInfo) -> Result {
        self.send(&thread.process, Some(thread), info)
    }

    /// Sends a signal of the kernel's own to each member of a process group.
    pub(crate) fn signal_group(&self, group: Pid, signal: Signal) {
        let members: Vec<_> = self.processes.lock().members(group).cloned().collect();
        for process in members {
            self.notify(&process, SigInfo::from_kernel(signal));
        }
    }

    /// Sends a signal that, as on Linux, is lost if the process's queue is full.
    pub(crate) fn notify(&self, process: &Arc<Process>, info: SigInfo) {
        let _ = self.signal_process(process, info);
    }

    fn send(&self, process: &Arc<Process>, target: Option<&Arc<Thread>>, info: SigInfo) -> Result {
        let signal = info.signal();
        let limit = process.limit(Resource::PendingSignals);
        let mut group = process.threads.lock();
        if group.ending.is_some() || group.members.is_empty() {
            return Ok(());
        }
        let mut continued = false;
        if signal == Signal::CONT {
            group.discard(STOPPING);
            group.stop_taken = false;
            continued = core::mem::take(&mut group.stopped);
        } else if STOPPING.contains(signal) {
            group.discard(Signal::CONT.into());
        }
        let queued = group.queue(process.pid, target, info, limit);
        drop(group);

        if continued {
            self.notify_parent(process, Event::Continued);
        }
        if let Some(taker) = queued? {
            taker.alert();
        }
        process.signal_arrivals.notify_all();
        Ok(())
    }
}

impl ThreadGroup {
    /// Makes a signal pending, and returns the thread that should be alerted to it.
    fn queue(
        &mut self,
        pid: Pid,
        target: Option<&Arc<Thread>>,
        info: SigInfo,
        limit: u64,
    ) -> Result<Option<Arc<Thread>>> {
        let signal = info.signal();
        let effect = Effect::of(signal, &self.actions.get(signal));
        let first = target.or(self.members.get(&pid)).or(self.members.values().next());
        // What is blocked is kept even if ignored, since it may have a handler by the time it is
        // not.
        if effect == Effect::Ignore
            && first.is_none_or(|first| !first.signals.mask().contains(signal))
        {
            return Ok(None);
        }
        match target {
            Some(thread) => thread.signals.pending.lock().push(info, limit)?,
            None => self.pending.push(info, limit)?,
        }
        let others = self.members.values().filter(|_| target.is_none());
        let taker =
            first.into_iter().chain(others).find(|thread| thread.signals.wants(signal)).cloned();
        let fatal = effect == Effect::Terminate
            && !self.stopped
            && taker.as_ref().is_some_and(|taker| !taker.signals.awaits(signal));
        if fatal || signal == Signal::KILL {
            self.end(Status::Killed(signal));
            return Ok(None);
        }
        Ok(taker)
    }

    /// Makes every thread exit. The first reason given is the one that counts.
    pub fn end(&mut self, status: Status) {
        if self.ending.is_none() {
            self.ending = Some(status);
            self.members.values().for_each(|thread| thread.mark_exiting());
        }
    }

    fn discard(&mut self, signals: SigSet) {
        let unwanted = |info: &SigInfo| signals.contains(info.signal());
        self.pending.discard(unwanted);
        self.members.values().for_each(|thread| thread.signals.pending.lock().discard(unwanted));
    }

    /// Finds new takers for those of the process's pending signals that are in `signals`.
    pub fn retarget(&self, signals: SigSet) {
        for signal in (self.pending.set() & signals).iter() {
            if let Some(taker) = self.members.values().find(|thread| thread.signals.wants(signal)) {
                taker.alert();
            }
        }
    }
}

impl Process {
    pub fn action(&self, signal: Signal) -> SigAction {
        self.threads.lock().actions.get(signal)
    }

    /// Sets the action for a signal, and returns the old one.
    pub fn set_action(&self, signal: Signal, action: SigAction) -> SigAction {
        let mut group = self.threads.lock();
        if Effect::of(signal, &action) == Effect::Ignore {
            group.discard(signal.into());
        }
        group.actions.replace(signal, action)
    }
}

impl Task {
    /// The information for a signal that this thread sends.
    pub fn signal_info(&self, signal: Signal, code: i32) -> SigInfo {
        SigInfo::from_process(signal, code, self.process.pid, self.credentials().uid.real, 0)
    }

    /// Sends the calling thread a signal that its own call has earned, such as `SIGPIPE`.
    pub fn raise(&self, signal: Signal) {
        let info = self.signal_info(signal, linux::SI_USER as i32);
        // `SI_USER` is never refused.
        let _ = self.kernel.signal_thread(&self.thread, info);
    }
}

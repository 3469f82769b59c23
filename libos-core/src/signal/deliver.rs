//! Signal delivery, like Linux's `get_signal`, at the safe point between a system call and guest
//! code.

use super::{Effect, STOPPING};
use crate::abi::Errno;
use crate::abi::poll::Events;
use crate::abi::signal::{ActionFlags, SigAction, SigInfo, Signal};
use crate::pal::Fault;
use crate::process::{Event, Status, Task};

/// The length of the `syscall` instruction.
const SYSCALL_LENGTH: u64 = 2;

/// A system call that has unwound for a signal, with its number and arguments still in the
/// registers.
#[derive(Clone, Copy)]
pub struct Interrupted(pub Errno);

impl Task {
    /// Takes each signal that is due. A handler settles the `call` that it interrupts; if none
    /// runs, the call is left for the caller to make again.
    pub fn deliver_signals(&self, call: &mut Option<Interrupted>) {
        while self.interrupted() && !self.thread.is_exiting() {
            if self.must_freeze() {
                self.freeze_self(*call);
                continue;
            }
            let mut group = self.process.threads.lock();
            if group.stopped {
                drop(group);
                self.stay_stopped();
                continue;
            }
            let wanted = !self.signal_mask();
            let own = self.thread.signals.pending.lock().take(wanted);
            let Some(info) = own.or_else(|| group.pending.take(wanted)) else { continue };
            let signal = info.signal();
            let action = group.actions.get(signal);
            group.stop_taken |= STOPPING.contains(signal);
            let effect = Effect::of(signal, &action);
            match effect {
                Effect::Terminate => group.end(Status::Killed(signal)),
                Effect::Handle if action.has(ActionFlags::RESETHAND) => {
                    group
                        .actions
                        .replace(signal, SigAction { handler: SigAction::DEFAULT, ..action });
                }
                _ => {}
            }
            drop(group);
            match effect {
                Effect::Stop => self.stop(signal),
                Effect::Handle => self.run_handler(info, &action, call.take()),
                Effect::Ignore | Effect::Terminate => {}
            }
        }
    }

    fn run_handler(&self, info: SigInfo, action: &SigAction, call: Option<Interrupted>) {
        if let Some(Interrupted(error)) = call {
            let registers = &mut self.context.borrow_mut().registers;
            if error == Errno::RESTART_ALWAYS
                || (error == Errno::RESTART && action.has(ActionFlags::RESTART))
            {
                registers.rip = registers.rip.wrapping_sub(SYSCALL_LENGTH);
            } else {
                registers.rax = -i64::from(Errno::INTR.raw()) as u64;
            }
        }
        let (signal, mask) = (info.signal(), self.signal_mask());
        if self.push_frame(info, action, self.saved_mask.get().unwrap_or(mask)).is_err() {
            if signal == Signal::SEGV {
                self.process.set_action(signal, SigAction::default());
            }
            return self.force(SigInfo::from_kernel(Signal::SEGV));
        }
        self.saved_mask.set(None);
        let mask = mask | action.mask;
        self.set_signal_mask(if action.has(ActionFlags::NODEFER) { mask } else { mask | signal });
    }

    fn stop(&self, signal: Signal) {
        // Nobody would be left to continue an orphaned group that its terminal had stopped.
        if signal != Signal::STOP && self.kernel.processes.lock().is_orphaned(self.process.group())
        {
            return;
        }
        let mut group = self.process.threads.lock();
        if core::mem::take(&mut group.stop_taken) && !group.stopped {
            group.stopped = true;
            group.members.values().for_each(|thread| thread.alert());
            drop(group);
            self.kernel.notify_parent(&self.process, Event::Stopped(signal));
        }
    }

    fn stay_stopped(&self) {
        let is_continued = || !self.process.threads.lock().stopped;
        self.wait_unless_killed(&self.process.changes, || is_continued() || self.must_freeze());
    }

    /// Waits for `done`, through any signal but one that ends the thread.
    pub fn wait_unless_killed(&self, queue: &crate::wait::WaitQueue, done: impl Fn() -> bool) {
        let _subscription = queue.subscribe(self.thread.clone(), Events::all());
        loop {
            self.thread.task_works.run();
            if done() || self.thread.is_exiting() {
                break;
            }
            self.thread.asleep(|| self.thread.host.park(&mut [], None));
        }
    }

    /// Turns a processor exception into its signal, unless the kernel can mend the cause.
    pub fn faulted(&self, fault: Fault) {
        /// The bit of a page fault's error code that marks an instruction fetch.
        const FETCH: u64 = 1 << 4;
        const PAGE_FAULT: u64 = 14;
        if (fault.signal, fault.trap) == (Signal::SEGV, PAGE_FAULT)
            && self.memory().handle_fault(self, fault.address, fault.error & FETCH != 0)
        {
            return;
        }
        self.fault.set(Some(fault));
        self.force(SigInfo::new(fault.signal, fault.code, [fault.address, 0, 0, 0]));
    }

    /// Sends the thread a signal that it cannot go on without: if blocked or ignored, it is fatal.
    pub fn force(&self, info: SigInfo) {
        let signal = info.signal();
        if self.blocks_or_ignores(signal) {
            self.process.set_action(signal, SigAction::default());
            self.set_signal_mask(self.signal_mask() - signal);
        }
        // Only a real-time signal can be refused.
        let _ = self.kernel.signal_thread(&self.thread, info);
    }
}

//! A thread's main loop: guest code, a system call, signals, and guest code again.
//!
//! Exits and new programs take effect here, after the call that asked for them has unwound. So a
//! thread holds no lock and no half-done work when it dies.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::Relaxed;

use super::{Status, Task};
use crate::abi::signal::{SigStack, Signal};
use crate::exec::Executable;
use crate::memory::AddressSpace;
use crate::pal::{Exit, Space, machine};
use crate::signal::Interrupted;
use crate::syscall;

impl Task {
    /// Runs the guest until the thread ends, or moves to another address space.
    pub(super) fn run(self) {
        self.run_from(None);
    }

    /// As [`run`](Self::run), for a thread that is in the middle of `call`.
    pub(super) fn run_from(self, mut call: Option<Interrupted>) {
        loop {
            if self.thread.needs_attention() {
                self.deliver_signals(&mut call);
                if self.thread.is_exiting() {
                    return self.exit();
                }
            }
            if let Some(mask) = self.saved_mask.take() {
                self.set_signal_mask(mask);
                continue;
            }
            if call.is_none() && !self.run_until_call() {
                continue;
            }
            call = self.system_call();
            if let Some(executable) = self.next_program.take() {
                if self.leave_program(&executable) {
                    return self.move_out(executable);
                }
                self.enter_program(*executable, true);
            }
        }
    }

    /// Runs guest code, and returns whether what ended it was a system call.
    #[inline]
    fn run_until_call(&self) -> bool {
        self.restart_deadline.set(None);
        let exit = machine().resume(&mut self.context.borrow_mut());
        match exit {
            Exit::Syscall { trapped: true } => {
                let site = self.context.borrow().registers.rip.wrapping_sub(2);
                self.memory().trapped(self, site);
            }
            Exit::Fault(fault) => self.faulted(fault),
            Exit::Syscall { trapped: false } | Exit::Interrupt => {}
        }
        matches!(exit, Exit::Syscall { .. })
    }

    #[inline]
    fn system_call(&self) -> Option<Interrupted> {
        let (number, arguments) = {
            let registers = &self.context.borrow().registers;
            (registers.rax as u32, registers.arguments())
        };
        self.context.borrow_mut().registers.rax = match syscall::dispatch(self, number, arguments) {
            Ok(value) => value,
            Err(error) if error.is_restart() => return Some(Interrupted(error)),
            Err(error) => -i64::from(error.raw()) as u64,
        };
        // A call's own mask lets in only a signal that interrupts the call.
        if let Some(mask) = self.saved_mask.take() {
            self.set_signal_mask(mask);
        }
        None
    }

    /// Gives up all that a new program does not inherit. Returns whether the address space still
    /// has other users, as a `vfork` child's has.
    fn leave_program(&self, executable: &Executable) -> bool {
        self.become_only_thread();
        if self.thread.is_exiting() {
            return false;
        }
        self.process.timers.on_exec(&self.kernel);
        self.unshare_files();
        self.files().close_where(|_, descriptor| descriptor.close_on_exec);
        self.signal_stack.set(SigStack::default());
        self.set_credentials(self.credentials().after_exec());
        self.thread.attributes.lock().name = executable.name().into();
        self.process.has_executed.store(true, Relaxed);
        self.process.dumpable.store(true, Relaxed);
        self.process.family.lock().exit_signal = Some(Signal::CHLD);
        let mut group = self.process.threads.lock();
        group.actions = Arc::new(group.actions.without_handlers());
        drop(group);
        self.leave_memory()
    }

    /// Ends the process's other threads, and takes the leader's place.
    pub(super) fn become_only_thread(&self) {
        let process = &self.process;
        let group = process.threads.lock();
        if self.thread.is_exiting() {
            return;
        }
        let others = group.members.values().filter(|thread| !Arc::ptr_eq(thread, &self.thread));
        others.for_each(|thread| thread.mark_exiting());
        drop(group);
        self.wait_unless_killed(&process.changes, || process.threads.lock().members.len() == 1);

        let mut table = self.kernel.processes.lock();
        let mut group = process.threads.lock();
        if group.members.len() == 1 && self.tid() != process.pid {
            table.threads.remove(&self.thread.tid.swap(process.pid, Relaxed));
            table.threads.insert(process.pid, self.thread.clone());
            group.members = [(process.pid, self.thread.clone())].into();
            group.leader = Some(self.thread.clone());
        }
    }

    /// Loads a program, in an address space that is empty unless it was `used`.
    pub(super) fn enter_program(&self, executable: Executable, used: bool) {
        if self.thread.is_exiting() {
            return;
        }
        let cleared = if used { machine().unmap(machine().guest_range()) } else { Ok(()) };
        if cleared.and_then(|()| executable.load(self)).is_err() {
            self.process.threads.lock().end(Status::Killed(Signal::SEGV));
        }
    }

    /// Goes on in a new address space, and leaves this one to its other users.
    fn move_out(self, executable: Box<Executable>) {
        self.change_resources(|resources| resources.memory = Arc::new(AddressSpace::new(0, 0)));
        let Self { kernel, thread, resources, .. } = self;
        let resources = resources.into_inner();
        let body = Box::new({
            let (kernel, thread) = (kernel.clone(), thread.clone());
            move || {
                let task = Task::new(kernel, thread, resources);
                task.enter_program(*executable, false);
                task.run();
            }
        });
        if thread.host.clone().start(Space::Empty, body).is_err() {
            kernel.end_killed_thread(&thread);
        }
    }
}

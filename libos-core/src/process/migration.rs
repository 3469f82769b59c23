//! The process side of a split: starting the child that is to move, and turning a process into its
//! proxy.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::{CloneArgs, CloneFlags, Freezer, Process, Resources, Task};
use crate::abi::Result;
use crate::abi::signal::{SigAction, SigSet, Signal};
use crate::exec::Executable;
use crate::memory::AddressSpace;
use crate::pal::{Space, machine};
use crate::sync::Mutex;

impl Task {
    /// Starts a child that loads `executable`, and calls `first` before its first instruction.
    pub fn start_program(
        &self,
        executable: Box<Executable>,
        first: impl FnOnce(&Task) + Send + 'static,
    ) -> Result<Arc<Process>> {
        let resources = Resources {
            memory: Arc::new(AddressSpace::new(0, 0)),
            files: Arc::new(self.files().copy()),
            directories: Arc::new(Mutex::new(self.directories().lock().clone())),
        };
        let (flags, exit_signal) = (CloneFlags::CLEAR_SIGHAND, Some(Signal::CHLD));
        let clone_args = CloneArgs { flags, exit_signal, ..CloneArgs::default() };
        let thread = self.register_child(clone_args, resources.clone())?;
        let child = Task::new(self.kernel.clone(), thread.clone(), resources);
        let body = move || {
            child.set_credentials(child.credentials().after_exec());
            child.process.has_executed.store(true, Relaxed);
            child.enter_first_program(executable);
            if !child.thread.is_exiting() {
                first(&child);
            }
            child.run();
        };
        let started = thread.host.clone().start(Space::Empty, Box::new(body));
        started.inspect_err(|_| self.kernel.unregister(&thread)).map(|()| thread.process.clone())
    }

    /// Leaves one thread that has nothing, and that must never run guest code again.
    pub fn become_proxy(&self, freezer: Freezer) {
        let process = &self.process;
        process.has_moved.store(true, SeqCst);
        self.become_only_thread();
        drop(freezer);
        process.timers.on_exit(&self.kernel);
        let mut group = process.threads.lock();
        group.actions = Arc::new(group.actions.without_handlers());
        group.pending.discard(|_| true);
        self.thread.signals.pending.lock().discard(|_| true);
        drop(group);
        process.set_action(
            Signal::PIPE,
            SigAction { handler: SigAction::IGNORE, ..Default::default() },
        );
        self.set_signal_mask(SigSet::EMPTY);
        if !self.leave_memory() {
            // What the host will not take back is only wasted.
            let _ = machine().unmap(machine().guest_range());
        }
        self.thread.robust_list.store(0, Relaxed);
        self.change_resources(|resources| {
            (resources.memory, resources.files) =
                (Arc::new(AddressSpace::new(0, 0)), Arc::default());
        });
    }
}

//! A first process with no program, whose system calls are made by the kernel's embedder.
//!
//! It has no registers and no address space of its own, so it is the only process that its kernel
//! will have, and catches no signal. Unlike a sandbox, whose memory goes with it, this kernel must
//! be taken apart when it is over.

use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Status, Task};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result, nr};
use crate::pal::{ExecError, HostThread, Setup, StartError};
use crate::{Kernel, exec, syscall};

/// The process. Any one thread at a time may act for it. Dropping it kills it.
///
/// How it ends goes to the supervisor, as for any first process.
pub struct Embedded {
    /// `None` once it has ended.
    task: Option<Task>,
    host: Arc<dyn HostThread>,
}

impl Kernel {
    /// Makes the first process, in place of [`start`](Self::start).
    pub fn embed(self: &Arc<Self>, setup: Setup) -> Result<Embedded, StartError> {
        let (thread, resources) = self.first_thread();
        let host = thread.host.clone();
        let task = Task::new(self.clone(), thread, resources);
        let entered = task.enter_view(setup, None);
        let process = Embedded { task: Some(task), host };
        entered.map(|()| process)
    }
}

/// Whether a call needs registers or an address space.
fn needs_a_machine(number: u32) -> bool {
    matches!(
        number,
        nr::fork
            | nr::vfork
            | nr::clone
            | nr::clone3
            | nr::execve
            | nr::execveat
            | nr::mmap
            | nr::brk
            | nr::shmat
            | nr::arch_prctl
            | nr::rt_sigaction
            | nr::rt_sigreturn
    )
}

impl Embedded {
    /// What the process parks when it waits.
    pub fn host_thread(&self) -> &Arc<dyn HostThread> {
        &self.host
    }

    /// Makes a system call. If the process has ended, before the call or in it, that is `ESRCH`.
    ///
    /// # Safety
    ///
    /// An argument that the call takes as a pointer is null, or an address in this process. The
    /// memory there must be fit for all that the call does to it, now or when the process ends.
    ///
    /// ```compile_fail,E0133
    /// fn forge(process: &mut libos_core::Embedded) {
    ///     process.call(libos_base::abi::nr::getrandom, [0x1000, 1, 0, 0, 0, 0]);
    /// }
    /// ```
    #[allow(unsafe_code, reason = "the caller vouches for the guest's addresses")]
    pub unsafe fn call(&mut self, number: u32, arguments: [u64; 6]) -> Result<u64> {
        self.take_signals()?.restart_deadline.set(None);
        loop {
            let task = self.take_signals()?;
            let outcome = match needs_a_machine(number) {
                true => Err(Errno::NOSYS),
                false => syscall::dispatch(task, number, arguments),
            };
            // With no handler to run, an interrupted call is always made again.
            if !outcome.is_err_and(Errno::is_restart) {
                if let Some(mask) = task.saved_mask.take() {
                    task.set_signal_mask(mask);
                }
                return self.take_signals().and(outcome);
            }
        }
    }

    /// The contents of the policy's program, found as `execve` would. All but wasm is `ENOEXEC`.
    pub fn read_program(&mut self) -> Result<Vec<u8>, ExecError> {
        let task = self.take_signals()?;
        exec::read_program(task, &task.kernel.config.program.path)
    }

    /// Gives signals their default effects, and carries out an exit.
    fn take_signals(&mut self) -> Result<&Task> {
        if let Some(task) = self.task.as_ref().filter(|task| task.thread.needs_attention()) {
            task.deliver_signals(&mut None);
            if task.thread.is_exiting() {
                self.end();
            }
        }
        self.task.as_ref().ok_or(Errno::SRCH)
    }

    /// Ends the process, which closes its files and saves its vaults, and undoes the kernel's
    /// cycles.
    fn end(&mut self) {
        let Some(task) = self.task.take() else { return };
        let (kernel, process) = (task.kernel.clone(), task.process.clone());
        process.threads.lock().end(Status::Killed(Signal::KILL));
        task.exit();
        kernel.processes.lock().remove(&process);
        kernel.dentries.dismantle();
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.end();
    }
}

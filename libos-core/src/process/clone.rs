//! `clone` and `fork`, like Linux's `kernel/fork.c`.
//!
//! The parent builds all of the child, and the child starts on a fresh stack, so no frame returns
//! twice. A child that shares its parent's memory is a thread to the host, whatever it is here.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use linux_raw_sys::general as linux;

use super::{
    Capability, Family, Limits, Pid, PidFd, Process, Resource, Resources, Task, Thread, ThreadGroup,
};
use crate::Kernel;
use crate::abi::fs::{Fd, OpenFlags};
use crate::abi::signal::{SigStack, Signal};
use crate::abi::{Errno, Result};
use crate::guest::Ptr;
use crate::memory::AddressSpace;
use crate::pal::{Space, machine};
use crate::signal::{Actions, Pending, ThreadSignals};
use crate::sync::Mutex;
use crate::time::Instant;

bitflags::bitflags! {
    /// `CLONE_*`, but for those that make namespaces.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct CloneFlags: u64 {
        const VM = linux::CLONE_VM as u64;
        const FS = linux::CLONE_FS as u64;
        const FILES = linux::CLONE_FILES as u64;
        const SIGHAND = linux::CLONE_SIGHAND as u64;
        const PIDFD = linux::CLONE_PIDFD as u64;
        const PTRACE = linux::CLONE_PTRACE as u64;
        const VFORK = linux::CLONE_VFORK as u64;
        const PARENT = linux::CLONE_PARENT as u64;
        const THREAD = linux::CLONE_THREAD as u64;
        const SYSVSEM = linux::CLONE_SYSVSEM as u64;
        const SETTLS = linux::CLONE_SETTLS as u64;
        const PARENT_SETTID = linux::CLONE_PARENT_SETTID as u64;
        const CHILD_CLEARTID = linux::CLONE_CHILD_CLEARTID as u64;
        const DETACHED = linux::CLONE_DETACHED as u64;
        const UNTRACED = linux::CLONE_UNTRACED as u64;
        const CHILD_SETTID = linux::CLONE_CHILD_SETTID as u64;
        const IO = linux::CLONE_IO as u64;
        const CLEAR_SIGHAND = linux::CLONE_CLEAR_SIGHAND;
    }
}

/// What to make, like Linux's `struct kernel_clone_args`.
#[derive(Clone, Copy, Default)]
pub struct CloneArgs {
    pub flags: CloneFlags,
    pub exit_signal: Option<Signal>,
    /// The child's stack pointer, or 0 for the parent's.
    pub stack: u64,
    pub thread_pointer: u64,
    pub parent_tid: Ptr<u32>,
    pub child_tid: Ptr<u32>,
    pub pidfd: Ptr<Fd>,
}

impl Process {
    /// A process with no thread yet, and no place in the table.
    pub(super) fn new(
        pid: Pid,
        [parent, group, session]: [Pid; 3],
        actions: Arc<Actions>,
        limits: Limits,
    ) -> Self {
        Self {
            pid,
            started: Instant::now(),
            parent: parent.into(),
            group: group.into(),
            session: session.into(),
            family: Mutex::new(Family::default()),
            threads: Mutex::new(ThreadGroup {
                members: [].into(),
                leader: None,
                actions,
                pending: Pending::default(),
                stopped: false,
                stop_taken: false,
                ending: None,
            }),
            limits,
            timers: Default::default(),
            child_events: Default::default(),
            changes: Default::default(),
            signal_arrivals: Default::default(),
            has_executed: false.into(),
            borrowing: false.into(),
            is_held: false.into(),
            has_moved: false.into(),
            adopts_orphans: false.into(),
            detached_from: 0.into(),
            dumpable: true.into(),
            personality: 0.into(),
            oom_adjustment: 0.into(),
        }
    }
}

impl Task {
    /// `clone(2)`, with flags that make sense together. Returns the child's number.
    pub fn spawn(&self, clone_args: CloneArgs) -> Result<Pid> {
        let memory = self.memory();
        let child = if clone_args.flags.contains(CloneFlags::VM) {
            memory.users.fetch_add(1, SeqCst);
            let started = self.start_child(clone_args, memory.clone(), Space::Same);
            started.inspect_err(|_| _ = memory.users.fetch_sub(1, SeqCst))?
        } else {
            memory.fork(|copy| self.start_child(clone_args, Arc::new(copy), Space::Copy))?
        };
        let (tid, process) = child;
        if clone_args.flags.contains(CloneFlags::VFORK) {
            self.wait_unless_killed(&process.changes, || !process.borrowing.load(SeqCst));
        }
        Ok(tid)
    }

    fn start_child(
        &self,
        clone_args: CloneArgs,
        memory: Arc<AddressSpace>,
        space: Space,
    ) -> Result<(Pid, Arc<Process>)> {
        let has = |flag| clone_args.flags.contains(flag);
        let Resources { mut files, mut directories, .. } = self.resources.borrow().clone();
        if !has(CloneFlags::FILES) {
            files = Arc::new(files.copy());
        }
        if !has(CloneFlags::FS) {
            let copy = directories.lock().clone();
            directories = Arc::new(Mutex::new(copy));
        }
        let resources = Resources { memory, files, directories };
        let thread = self.register_child(clone_args, resources.clone())?;
        let child = (thread.tid(), thread.process.clone());

        let mut pidfd = None;
        let body = self.child_body(clone_args, thread.clone(), resources, space);
        let start = || {
            if has(CloneFlags::PIDFD) {
                let fd = pidfd.insert(PidFd::install(self, child.1.clone(), OpenFlags::empty())?);
                clone_args.pidfd.write(fd)?;
            }
            if has(CloneFlags::PARENT_SETTID) {
                // Linux too goes on if it cannot store the number.
                let _ = clone_args.parent_tid.write(&(child.0 as u32));
            }
            thread.host.clone().start(space, body)
        };
        if let Err(error) = start() {
            pidfd.map(|fd| self.files().close(fd));
            self.kernel.unregister(&thread);
            return Err(error);
        }
        Ok(child)
    }

    /// What the new thread runs.
    fn child_body(
        &self,
        clone_args: CloneArgs,
        thread: Arc<Thread>,
        resources: Resources,
        space: Space,
    ) -> Box<dyn FnOnce() + Send> {
        let CloneArgs { flags, stack, child_tid, .. } = clone_args;
        let kernel = self.kernel.clone();
        let mut context = self.context.borrow().clone();
        context.registers.rax = 0;
        if stack != 0 {
            context.registers.rsp = stack;
        }
        let thread_pointer = if flags.contains(CloneFlags::SETTLS) {
            clone_args.thread_pointer
        } else {
            machine().thread_pointer()
        };
        let runs_alongside = flags.contains(CloneFlags::VM) && !flags.contains(CloneFlags::VFORK);
        let signal_stack =
            if runs_alongside { SigStack::default() } else { self.signal_stack.get() };
        Box::new(move || {
            let task = Task::new(kernel, thread, resources);
            task.context.replace(context);
            task.signal_stack.set(signal_stack);
            machine().set_thread_pointer(thread_pointer);
            if space == Space::Copy && task.memory().settle_after_fork().is_err() {
                task.process.threads.lock().end(super::Status::Killed(Signal::SEGV));
            }
            if flags.contains(CloneFlags::CHILD_SETTID) {
                let _ = child_tid.write(&(task.tid() as u32));
            }
            if flags.contains(CloneFlags::CHILD_CLEARTID) {
                task.clear_on_exit.set(child_tid);
            }
            if !flags.contains(CloneFlags::THREAD) {
                task.process.watch_processor_limit(&task.kernel);
            }
            task.run();
        })
    }

    /// Gives the child its number, and its place in the table, its process and its family.
    pub(super) fn register_child(
        &self,
        clone_args: CloneArgs,
        resources: Resources,
    ) -> Result<Arc<Thread>> {
        let mut table = self.kernel.processes.lock();
        let mut attributes = self.thread.attributes.lock().clone();
        attributes.scheduling = attributes.scheduling.for_child();
        let who = &attributes.credentials;
        if table.threads.len() as u64 >= self.process.limit(Resource::Processes)
            && !(who.uid.real == 0 || who.has(Capability::SYS_RESOURCE))
        {
            return Err(Errno::AGAIN);
        }
        let most = self.kernel.config.policy.limits.processes;
        if most.is_some_and(|most| table.has_reached(most as usize)) {
            return Err(Errno::AGAIN);
        }
        let tid = table.allocate();
        let process = match clone_args.flags.contains(CloneFlags::THREAD) {
            true => self.process.clone(),
            false => Arc::new(self.child_process(tid, clone_args)),
        };
        let signals = ThreadSignals::with_mask(self.signal_mask());
        let thread = Thread::new(tid, process.clone(), signals, attributes, resources);
        // Threads are marked as exiting under this lock, so a marked one cannot leave a new one
        // behind.
        let group = process.threads.lock();
        if self.thread.is_exiting() {
            return Err(Errno::RESTART_ALWAYS);
        }
        table.insert(&thread, group);
        Ok(thread)
    }

    fn child_process(&self, pid: Pid, CloneArgs { flags, exit_signal, .. }: CloneArgs) -> Process {
        let this = &self.process;
        let mut actions = this.threads.lock().actions.clone();
        if flags.contains(CloneFlags::CLEAR_SIGHAND) {
            actions = Arc::new(actions.without_handlers());
        } else if !flags.contains(CloneFlags::SIGHAND) {
            actions = Arc::new(actions.copy());
        }
        let (parent, exit_signal) = match flags.contains(CloneFlags::PARENT) {
            true => (this.parent(), this.family.lock().exit_signal),
            false => (this.pid, exit_signal),
        };
        Process {
            family: Mutex::new(Family { exit_signal, ..Family::default() }),
            borrowing: flags.contains(CloneFlags::VFORK).into(),
            detached_from: this.detached_from.load(Relaxed).into(),
            dumpable: this.dumpable.load(Relaxed).into(),
            personality: this.personality.load(Relaxed).into(),
            oom_adjustment: this.oom_adjustment.load(Relaxed).into(),
            ..Process::new(
                pid,
                [parent, this.group(), this.session()],
                actions,
                this.limits.clone(),
            )
        }
    }
}

impl super::ProcessTable {
    /// Enters a new thread; and if it is the first of its process, that too.
    pub(super) fn insert(
        &mut self,
        thread: &Arc<Thread>,
        mut group: crate::sync::MutexGuard<'_, ThreadGroup>,
    ) {
        let (tid, process) = (thread.tid(), &thread.process);
        self.threads.insert(tid, thread.clone());
        group.members.insert(tid, thread.clone());
        if tid == process.pid {
            group.leader = Some(thread.clone());
            drop(group);
            self.processes.insert(tid, process.clone());
            self.groups.insert((process.group(), tid));
            if let Some(parent) = self.processes.get(&process.parent()) {
                parent.family.lock().children.insert(tid, process.clone());
            }
        }
    }
}

impl Kernel {
    /// Takes back a thread that the host would not start.
    pub(super) fn unregister(&self, thread: &Thread) {
        let (tid, process) = (thread.tid(), &thread.process);
        thread.task_works.close();
        let mut table = self.processes.lock();
        table.threads.remove(&tid);
        process.threads.lock().members.remove(&tid);
        if tid == process.pid {
            table.remove(process);
        }
        drop(table);
        process.changes.notify_all();
    }
}

//! Processes that a container's supervisor starts: the first, which waits for the command to start,
//! and jobs.
//!
//! A job leads a session of its own. Its parent is [`CALLER`], so its end goes to the supervisor.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use zerocopy::FromBytes;

use super::bpf::{self, SockFilter};
use super::seccomp::Seccomp;
use super::{CALLER, Capability, Credentials, Process, Status, Task};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::fs::view;
use crate::pal::{JobCommand, Outcome, Report, Setup, Space, StartError, Stdio, host_io};
use crate::policy::container::{Container, Job, Role};
use crate::sync::Mutex;
use crate::wait::WaitQueue;
use crate::{Kernel, exec};

#[derive(Default)]
pub struct Jobs {
    /// By the numbers that the supervisor has given them.
    running: Mutex<BTreeMap<u64, Arc<Process>>>,
    is_container: AtomicBool,
    begun: AtomicBool,
    beginning: WaitQueue,
}

impl Jobs {
    pub fn is_container(&self) -> bool {
        self.is_container.load(SeqCst)
    }

    /// Lets the first process run.
    pub fn begin(&self) {
        self.begun.store(true, SeqCst);
        self.beginning.notify_all();
    }

    /// Tells the supervisor, once, if `process` is a job.
    pub(super) fn ended(&self, process: &Process, outcome: Outcome) {
        let mut running = self.running.lock();
        let job = running.extract_if(.., |_, job| job.pid == process.pid).next();
        drop(running);
        if let Some((number, _)) = job {
            host_io().report(Report::JobEnded(number, outcome));
        }
    }
}

impl From<Status> for Outcome {
    fn from(status: Status) -> Self {
        match status {
            Status::Exited(code) => Self::Exited(code),
            Status::Killed(signal) => Self::Signaled(signal),
        }
    }
}

impl Kernel {
    /// As [`start`](Self::start), but the process reports that it is [ready](Report::Ready), and
    /// waits.
    pub fn start_container(self: &Arc<Self>, setup: Setup, container: Container) -> Result {
        let Container { host_name, domain_name, role, host_capabilities } = container;
        *self.machine.host_name.lock() = host_name;
        *self.machine.domain_name.lock() = domain_name;
        self.jobs.is_container.store(true, SeqCst);
        self.start_first(move |task| {
            task.assume(&role)?;
            task.enter_view(setup, host_capabilities.map(Capability::from_bits_truncate))?;
            let executable =
                task.find_program(&exec::on_path(task, &task.kernel.config.program)?)?;
            host_io().report(Report::Ready);
            let jobs = &task.kernel.jobs;
            task.wait_unless_killed(&jobs.beginning, || jobs.begun.load(SeqCst));
            Ok(executable)
        })
    }

    /// Starts a job in a container that is ready. The supervisor hears how that goes.
    pub fn start_job(self: &Arc<Self>, number: u64, job: Job, stdio: [Option<Stdio>; 3]) {
        let most = self.config.policy.limits.processes;
        let is_full = most.is_some_and(|most| self.processes.lock().has_reached(most as usize));
        let root = self.mounts.lock().first().cloned();
        let Some(root) = root.filter(|_| !is_full) else {
            let error = StartError::Program(Errno::AGAIN.into());
            return host_io().report(Report::JobEnded(number, Outcome::NotStarted(error)));
        };
        let (thread, resources) = self.new_root_process(root, |pid| [CALLER, pid, pid]);
        self.jobs.running.lock().insert(number, thread.process.clone());
        let body = Box::new({
            let (kernel, thread) = (self.clone(), thread.clone());
            move || Task::new(kernel, thread, resources).run_job(number, job, stdio)
        });
        if thread.host.clone().start(Space::Empty, body).is_err() {
            self.end_killed_thread(&thread);
        }
    }

    pub(crate) fn direct_job(&self, number: u64, command: JobCommand) {
        let Some(job) = self.jobs.running.lock().get(&number).cloned() else { return };
        match command {
            JobCommand::Signal(signal) => self.signal_from_caller(&job, signal),
            JobCommand::TerminalSignal(signal) => {
                let control = self.terminals.controlling(&job);
                self.signal_group(control.map_or(job.group(), |it| it.foreground), signal);
            }
        }
    }

    pub(crate) fn signal_all(&self, signal: Signal) {
        self.all_processes().iter().for_each(|process| self.signal_from_caller(process, signal));
    }
}

impl Task {
    fn run_job(self, number: u64, job: Job, stdio: [Option<Stdio>; 3]) {
        let prepare = || {
            self.assume(&job.role)?;
            self.install_streams(view::streams_of_job(&self, job.role.user, stdio));
            self.enter_directory(&job.program.cwd)?;
            self.find_program(&exec::on_path(&self, &job.program)?)
        };
        match prepare() {
            Ok(executable) => {
                host_io().report(Report::JobStarted(number));
                self.enter_first_program(executable);
            }
            Err(error) => {
                self.kernel.jobs.ended(&self.process, Outcome::NotStarted(error));
                self.exit_thread(0);
            }
        }
        drop(job);
        self.run();
    }

    fn assume(&self, role: &Role) -> Result<(), StartError> {
        let invalid = || StartError::Program(Errno::INVAL.into());
        self.set_credentials(Credentials::of_role(role));
        self.directories().lock().umask = role.umask;
        self.set_limits(&role.limits)?;
        if let Some(bytes) = &role.filter {
            let code = bytes.chunks(size_of::<SockFilter>()).flat_map(SockFilter::read_from_bytes);
            let filter = bpf::Program::new(&code.collect::<Vec<_>>()).map_err(|_| invalid())?;
            self.thread.attributes.lock().seccomp = Seccomp::Filters([filter.into()].into());
            self.thread.filtered.store(true, SeqCst);
        }
        Ok(())
    }
}

impl Credentials {
    /// Those with which the program of `role` starts.
    fn of_role(role: &Role) -> Self {
        let (sets, set) = (role.capabilities, Capability::from_bits_truncate);
        let mut groups = role.groups.clone();
        groups.sort_unstable();
        let before = Self {
            groups,
            permitted: set(sets.permitted),
            inheritable: set(sets.inheritable),
            bounding: set(sets.bounding),
            ambient: set(sets.ambient & sets.permitted & sets.inheritable),
            no_new_privileges: role.no_new_privileges,
            ..Self::of(role.user)
        };
        before.after_exec()
    }
}

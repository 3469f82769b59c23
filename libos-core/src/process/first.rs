//! Starting the first process.

use alloc::boxed::Box;
use alloc::sync::Arc;

use zerocopy::{IntoBytes, TryFromBytes};

use super::{
    CALLER, Capability, Credentials, Limit, Limits, Pid, Process, Resource, Resources, Task,
    Thread, ThreadAttributes,
};
use crate::abi::fs::{Access, Fd};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::exec::{Command, Executable};
use crate::fs::{Dentry, Directories, File, view};
use crate::memory::AddressSpace;
use crate::pal::{Outcome, Report, Setup, Space, StartError, host_io, machine};
use crate::policy::{Config, Program, ResourceLimit};
use crate::signal::ThreadSignals;
use crate::sync::Mutex;
use crate::{Kernel, net};

impl Kernel {
    /// Starts the policy's program, in a new address space. How it ends, or why it cannot begin,
    /// goes to the supervisor as [`Report::Ended`].
    pub fn start(self: &Arc<Self>, setup: Setup) -> Result {
        self.start_first(|task| {
            task.set_limits(&task.kernel.config.resource_limits)?;
            task.enter_view(setup, None)?;
            task.find_program(&task.kernel.config.program)
        })
    }

    pub(super) fn start_first(
        self: &Arc<Self>,
        prepare: impl FnOnce(&Task) -> Result<Box<Executable>, StartError> + Send + 'static,
    ) -> Result {
        let (thread, resources) = self.first_thread();
        let (kernel, host) = (self.clone(), thread.host.clone());
        let body = move || {
            let task = Task::new(kernel, thread, resources);
            match prepare(&task) {
                Ok(executable) => {
                    task.enter_first_program(executable);
                    task.run();
                }
                Err(error) => host_io().report(Report::Ended(Outcome::NotStarted(error))),
            }
        };
        host.start(Space::Empty, Box::new(body))
    }

    /// Enters the first process in the table. It has an empty view, and no descriptors.
    pub(super) fn first_thread(&self) -> (Arc<Thread>, Resources) {
        self.new_root_process(view::empty_root(self), |_| [CALLER; 3])
    }

    /// A task for the kernel's own work. It is in no table, and has an empty view.
    pub(crate) fn kernel_task(self: &Arc<Self>) -> Task {
        let process = Process::new(CALLER, [CALLER; 3], Arc::default(), Limits::initial(0));
        let attributes = ThreadAttributes::new(Credentials::of(self.config.policy.user));
        let (signals, resources) = (ThreadSignals::default(), self.blank(view::empty_root(self)));
        let thread = Thread::new(CALLER, Arc::new(process), signals, attributes, resources.clone());
        Task::new(self.clone(), thread, resources)
    }

    /// No memory and no descriptors, at `root`.
    fn blank(&self, root: Arc<Dentry>) -> Resources {
        let directories = Directories::new(root.clone(), root, self.config.umask);
        Resources {
            memory: Arc::new(AddressSpace::new(0, 0)),
            files: Arc::default(),
            directories: Arc::new(Mutex::new(directories)),
        }
    }

    /// Enters a process that no other has made. `related_ids` gives its parent, group and session.
    pub(super) fn new_root_process(
        &self,
        root: Arc<Dentry>,
        related_ids: fn(Pid) -> [Pid; 3],
    ) -> (Arc<Thread>, Resources) {
        let resources = self.blank(root);
        let attributes = ThreadAttributes::new(Credentials::of(self.config.policy.user));

        let mut table = self.processes.lock();
        let limits = Limits::initial(machine().resources().handles);
        let pid = table.allocate();
        let process = Arc::new(Process::new(pid, related_ids(pid), Arc::default(), limits));
        process.family.lock().exit_signal = Some(Signal::CHLD);
        let signals = ThreadSignals::default();
        let thread =
            Thread::new(process.pid, process.clone(), signals, attributes, resources.clone());
        table.insert(&thread, process.threads.lock());
        (thread, resources)
    }
}

impl Task {
    pub(super) fn set_limits(&self, limits: &[ResourceLimit]) -> Result<(), StartError> {
        for &ResourceLimit { resource, soft, hard } in limits {
            let resource = Resource::try_read_from_bytes(resource.as_bytes());
            let resource = resource.map_err(|_| StartError::Program(Errno::INVAL.into()))?;
            self.process.limits.set(resource, Limit { soft, hard });
        }
        self.process.watch_processor_limit(&self.kernel);
        Ok(())
    }

    /// Gives the first process its view, its standard streams and its directory.
    pub(super) fn enter_view(
        &self,
        setup: Setup,
        host_capabilities: Option<Capability>,
    ) -> Result<(), StartError> {
        self.install_streams(view::build(self, setup, host_capabilities)?);
        self.enter_directory(&self.kernel.config.program.cwd)
    }

    pub(super) fn install_streams(&self, streams: [Option<Arc<File>>; 3]) {
        for (fd, file) in (0..).zip(streams) {
            if let Some(file) = file {
                self.files().replace(Fd(fd), file, false).expect("a new table reserves nothing");
            }
        }
    }

    pub(super) fn enter_directory(&self, path: &[u8]) -> Result<(), StartError> {
        let cwd = self.lookup(Fd::CWD, path, true).and_then(|cwd| match cwd.is_directory() {
            true => self.permit(&cwd, Access::EXECUTE).map(|()| cwd),
            false => Err(Errno::NOTDIR),
        });
        cwd.and_then(|cwd| self.directories().lock().set_cwd(cwd)).map_err(StartError::Directory)
    }

    pub(super) fn enter_first_program(&self, executable: Box<Executable>) {
        self.thread.attributes.lock().name = executable.name().into();
        self.enter_program(*executable, false);
    }

    pub(super) fn find_program(&self, program: &Program) -> Result<Box<Executable>, StartError> {
        let Config { service, inherited, .. } = &self.kernel.config;
        let mut environment = program.env.clone();
        if !inherited.is_empty() && service.is_none() {
            let handed = net::hand_over(self, &mut environment);
            handed.map_err(|error| StartError::Program(error.into()))?;
        }
        let file = self.lookup(Fd::CWD, &program.path, true);
        let command = Command {
            file: file.map_err(|error| StartError::Program(error.into()))?,
            path: program.path.clone(),
            arguments: program.args.iter().collect(),
            environment: environment.iter().collect(),
            is_first: true,
        };
        Executable::find(self, command).map_err(StartError::Program)
    }
}

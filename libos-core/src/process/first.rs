//! Starting the first process.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::{CALLER, Credentials, Limits, Process, Resources, Task, Thread, Traits};
use crate::abi::fs::{Access, Fd};
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::exec::{Command, Executable};
use crate::fs::{Directories, view};
use crate::memory::AddressSpace;
use crate::pal::{Outcome, Report, Space, StartError, pal};
use crate::policy::Config;
use crate::signal::ThreadSignals;
use crate::sync::Mutex;
use crate::{Kernel, Setup, net};

impl Kernel {
    /// Starts the policy's program, in a new address space. How it ends, or why it cannot begin,
    /// goes to the supervisor as [`Report::Ended`].
    pub fn start(self: &Arc<Self>, setup: Setup) -> Result {
        let (thread, resources) = self.first_thread();
        let (kernel, host) = (self.clone(), thread.host.clone());
        let body = move || {
            let task = Task::new(kernel, thread, resources);
            match task.prepare_first(setup) {
                Ok(executable) => {
                    task.thread.traits.lock().name = executable.name().into();
                    task.enter_program(*executable, false);
                    task.run();
                }
                Err(error) => pal().report(Report::Ended(Outcome::NotStarted(error))),
            }
        };
        host.start(Space::Empty, Box::new(body))
    }

    /// Enters the first process in the table. It has an empty view, and no descriptors.
    pub(super) fn first_thread(&self) -> (Arc<Thread>, Resources) {
        let root = view::empty_root(self);
        let directories = Directories { cwd: root.clone(), root, umask: self.config.umask };
        let resources = Resources {
            memory: Arc::new(AddressSpace::new(0, 0)),
            files: Arc::default(),
            directories: Arc::new(Mutex::new(directories)),
        };
        let traits = Traits::new(Credentials::of(self.config.policy.user));

        let mut table = self.processes.lock();
        let limits = Limits::initial(pal().resources().handles);
        let process = Arc::new(Process::new(table.allocate(), [CALLER; 3], Arc::default(), limits));
        process.family.lock().exit_signal = Some(Signal::CHLD);
        let signals = ThreadSignals::default();
        let thread = Thread::new(process.pid, process.clone(), signals, traits, resources.clone());
        table.insert(&thread, process.threads.lock());
        (thread, resources)
    }
}

impl Task {
    /// Gives the first process its view, its standard streams and its directory.
    pub(super) fn enter_view(&self, setup: Setup) -> Result<(), StartError> {
        let program = &self.kernel.config.program;
        for (fd, file) in (0..).zip(view::build(self, setup)?) {
            if let Some(file) = file {
                self.files().replace(Fd(fd), file, false);
            }
        }
        let cwd =
            self.lookup(Fd::CWD, &program.cwd, true).and_then(|cwd| match cwd.is_directory() {
                true => self.permit(&cwd, Access::EXECUTE).map(|()| cwd),
                false => Err(Errno::NOTDIR),
            });
        self.directories().lock().cwd = cwd.map_err(StartError::Directory)?;
        Ok(())
    }

    fn prepare_first(&self, setup: Setup) -> Result<Box<Executable>, StartError> {
        self.enter_view(setup)?;
        let Config { program, service, inherited, .. } = &self.kernel.config;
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
            lenient: true,
        };
        Executable::find(self, command).map_err(StartError::Program)
    }
}

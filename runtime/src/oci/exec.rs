//! `exec`: a further process in the kernel of a container that is running.

use libos_base::policy::Limits;

use super::config::{self, Process};
use super::proxy::{self, Side};
use super::state::Status;
use super::{Runtime, cannot, seccomp};
use crate::arguments::oci::Execution;
use crate::error::{Error, Result};

impl Runtime {
    pub fn exec(&self, execution: Execution) -> Result<u8> {
        let directory = self.root.open(&execution.id)?;
        let (record, spec) = (directory.record()?, directory.spec()?);
        let status = record.status();
        if !matches!(status, Status::Created | Status::Running) {
            return Err(Error::new(format!("cannot exec in a {status} container")));
        }
        let filter = seccomp::filter(&spec)?;
        let process = process(&execution, spec.process)?;
        let job = process.job(filter, record.passwd.as_deref())?;
        let connection = directory.connect()?;

        let Execution { handover, detach, .. } = execution;
        match proxy::split(&process, &handover, detach, false)? {
            Side::Proxy(command) => command.serve(&self.log, |(), started| {
                let program = job.program.clone();
                let outcome = connection.run(job, started).map_err(cannot("run the process"))?;
                proxy::status(outcome, &program, Limits::default())
            }),
            Side::Command(proxy) => {
                drop(connection);
                match proxy.release(&()).and_then(|()| proxy.announce(handover.pid_file.as_deref()))
                {
                    Ok(()) if detach => Ok(0),
                    Ok(()) => proxy.attend(),
                    Err(error) => {
                        proxy.abandon();
                        Err(error)
                    }
                }
            }
        }
    }
}

/// What is to run. What the options leave unsaid is as for the container's `first` process.
fn process(execution: &Execution, mut first: Process) -> Result<Process> {
    let mut process = match &execution.process {
        Some(path) => {
            let mut process: Process = config::parse(&config::read(path)?, path)?;
            process.inherit(first);
            process
        }
        None => {
            (first.args, first.terminal) = (execution.command.clone(), false);
            first
        }
    };
    process.terminal |= execution.tty;
    process.env.extend_from_slice(&execution.env);
    process.cwd = execution.cwd.clone().unwrap_or(process.cwd);
    if let Some((uid, gid)) = execution.user {
        (process.user.uid, process.user.gid) = (uid, gid.unwrap_or(process.user.gid));
    }
    Ok(process)
}

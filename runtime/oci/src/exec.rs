//! `exec`: starts another process in a running container.

use clathra_manifest::error::{Error, Result};
use libos_base::policy::Limits;

use crate::config::Process;
use crate::errors::cannot;
use crate::options::ExecOptions;
use crate::proxy::Side;
use crate::runtime::Runtime;
use crate::state::Status;
use crate::{config, proxy};

impl Runtime {
    pub fn exec(&self, options: ExecOptions) -> Result<u8> {
        let directory = self.root.open(&options.id)?;
        let (record, spec) = (directory.record()?, directory.spec()?);
        let status = record.status();
        if !matches!(status, Status::Created | Status::Running) {
            return Err(Error::new(format!("cannot exec in a {status} container")));
        }
        let filter = spec.seccomp_filter()?;
        let process = process(&options, spec.process)?;
        let job = process.job(filter, record.passwd.as_deref())?;
        let connection = directory.connect()?;

        let ExecOptions { process_options, detach, .. } = options;
        match proxy::fork_proxy(&process, &process_options, detach, false)? {
            Side::Proxy(command) => command.serve(&self.log, |(), started| {
                let program = job.program.clone();
                let outcome = connection.run(job, started).map_err(cannot("run the process"))?;
                proxy::status(outcome, &program, Limits::default())
            }),
            Side::Command(proxy) => {
                drop(connection);
                match proxy
                    .release(&())
                    .and_then(|()| proxy.write_pid_file(process_options.pid_file.as_deref()))
                {
                    Ok(()) if detach => Ok(0),
                    Ok(()) => proxy.wait_attached(),
                    Err(error) => {
                        proxy.kill();
                        Err(error)
                    }
                }
            }
        }
    }
}

/// What is to run. What the options leave unsaid is as for the container's `first` process.
fn process(options: &ExecOptions, mut first: Process) -> Result<Process> {
    let mut process = match &options.process {
        Some(path) => {
            let mut process: Process = config::parse(&config::read(path)?, path)?;
            process.inherit(first);
            process
        }
        None => {
            (first.args, first.terminal) = (options.command.clone(), false);
            first
        }
    };
    process.terminal |= options.tty;
    process.env.extend_from_slice(&options.env);
    process.cwd = options.cwd.clone().unwrap_or(process.cwd);
    if let Some((uid, gid)) = options.user {
        (process.user.uid, process.user.gid) = (uid, gid.unwrap_or(process.user.gid));
    }
    Ok(process)
}

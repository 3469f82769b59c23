//! Turns a request into the kernel's configuration, with every default filled in from this host.

mod accounts;
mod cwd;
mod domains;
mod environment;
mod mounts;
mod outline;
mod preopens;
mod program;
mod read_only;
mod resource_limits;
mod service;
mod signed;
mod system;

use std::path::PathBuf;

use libos_base::engine::Launch;
use libos_base::policy::activation::Inherited;
use libos_base::policy::network::Rule;
use libos_base::policy::{Config, Policy, Program};
use rustix::fs::Mode;

use self::cwd::WorkingDirectory;
use self::environment::Environment;
pub use self::mounts::{MAX_HOST_MOUNTS, SCRATCH, find_host};
pub use self::program::{is_a_command, search_host};
pub use self::system::DIRECTORIES as SYSTEM_DIRECTORIES;
use crate::error::Result;
use crate::paths::to_bytes;
use crate::request::{ProgramRequest, Request, Signature};
use crate::view::View;

#[derive(Debug)]
pub struct Plan {
    pub config: Config,
    /// The mounts of `config`, in a form that can be walked.
    pub view: View,
}

impl Plan {
    pub fn new(request: &Request) -> Result<Self> {
        match request.signature {
            Signature::None => Self::build(request, umask(), program::find),
            Signature::Wanted => Self::build(request, 0o022, program::find),
            Signature::Given(_) => {
                signed::plan(request).map(|(config, view)| Self { config, view })
            }
        }
    }

    /// For a guest whose code is not in its view. The program's name is taken as it stands.
    pub fn without_program(request: &Request, umask: u32) -> Result<Self> {
        Self::build(request, umask, |program, _, _, _| Ok(program.name.clone().into()))
    }

    /// What a wasm guest is started with, where no `execve` does that.
    pub fn launch(&self) -> Launch {
        let Config { policy, program, service, .. } = &self.config;
        Launch {
            path: program.path.clone(),
            args: program.args.clone(),
            env: program.env.clone(),
            preopens: policy.preopens.clone(),
            listeners: self.config.listeners(),
            service: *service,
            domains: policy.domains.clone(),
            invoke: self.config.invoke.clone(),
            stack_limit: self.config.stack_limit(),
            ..Launch::default()
        }
    }

    fn build(
        request: &Request,
        umask: u32,
        find: fn(&ProgramRequest, &[PathBuf], &WorkingDirectory, &mut View) -> Result<PathBuf>,
    ) -> Result<Self> {
        let grants = mounts::grants(request)?;
        let mut environment = Environment::new(request);
        let (mut view, home) = mounts::view(&grants, request, environment.home())?;
        let user = if request.follows_caller() {
            accounts::name_host(&mut view);
            accounts::set_up(&mut view, request.user, &home)
        } else {
            accounts::synthesize(&mut view, request.user, &home)
        };
        let directory = WorkingDirectory::choose(request, &grants, &view)?;
        environment.add_defaults(&view, &home, &directory.path);
        let path = find(&request.program, &environment.search_path(), &directory, &mut view)?;
        mounts::check_keys(&request.mounts, &view)?;
        mounts::check_provisioned_vaults(&view, &directory.path)?;
        domains::check(&request.domains, &directory.path.join(&path), &view)?;
        let (service, inherited) = (request.service.as_ref(), request.inherited.clone());
        let service =
            service.map(|it| service::choose(it, &inherited, request.limits)).transpose()?;
        let mut network = request.network.clone();
        if Inherited::listeners(&inherited).next().is_none() {
            network.listen.extend(service.map(|service| Rule::from(service.address)));
        }

        let argv0 = request.program.argv0.as_ref().unwrap_or(&request.program.name);
        let config = Config {
            policy: Policy {
                mounts: view.mounts(),
                read_only_names: read_only::names(request, &grants, &view, &home),
                preopens: preopens::choose(&request.mounts, &view, &directory.path),
                user,
                network,
                limits: request.limits,
                domains: request.domains.policy.clone(),
            },
            program: Program {
                path: to_bytes(path),
                args: [argv0].into_iter().chain(&request.program.args).map(to_bytes).collect(),
                env: environment.into_entries(),
                cwd: to_bytes(directory.path),
            },
            service,
            invoke: request.program.invoke.clone(),
            umask,
            resource_limits: resource_limits::choose(request),
            inherited,
            ..Config::default()
        };
        Ok(Self { config, view })
    }
}

/// The call that reads the mask also sets it, so it is put back.
fn umask() -> u32 {
    let mask = rustix::process::umask(Mode::empty());
    rustix::process::umask(mask);
    mask.bits()
}

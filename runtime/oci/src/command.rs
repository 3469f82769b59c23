//! Runs the command that the options name.

use std::process::ExitCode;

use clathra_manifest::error::{Error, Result};
use clathra_manifest::output::print;

use crate::config::SPECIFICATION;
use crate::log::Log;
use crate::options::{Action, Options};
use crate::queries;
use crate::runtime::Runtime;
use crate::state::Root;

pub fn command(options: Options) -> ExitCode {
    let Options { root, log, log_format, systemd_cgroup, version, action, .. } = options;
    let log = match Log::open(log.as_deref(), log_format) {
        Ok(log) => log,
        Err(error) => return Log::default().fail(&error).into(),
    };
    let runtime = Runtime { root: Root::new(root), log, systemd_cgroup };
    let result = match action {
        _ if version => {
            let version = format!("clathra version {}", env!("CARGO_PKG_VERSION"));
            print(&[version, format!("spec: {SPECIFICATION}")]).map(|()| 0)
        }
        Some(action) => runtime.act(action),
        None => Err(Error::new("no command was given").help("see `clathra oci --help`")),
    };
    result.unwrap_or_else(|error| runtime.log.fail(&error)).into()
}

impl Runtime {
    /// Returns the exit status.
    fn act(&self, action: Action) -> Result<u8> {
        match action {
            Action::Run { options, detach, keep } => return self.run(&options, detach, keep),
            Action::Exec(options) => return self.exec(options),
            Action::Create(options) => self.create(&options, true).map(drop),
            Action::Start { id } => self.start(&id),
            Action::Kill { all, id, signal } => self.kill(&id, signal, all),
            Action::Delete { force, id } => self.delete(&id, force),
            Action::Pause { id } => self.freeze(&id, true),
            Action::Resume { id } => self.freeze(&id, false),
            Action::Update { resources, id } => self.update(&id, &resources),
            Action::State { id } => self.state(&id),
            Action::List { format, quiet } => self.list(format, quiet),
            Action::Ps { format, id } => self.processes(&id, format),
            Action::Features => queries::features(),
            Action::Other(words) => {
                Err(Error::new(format!("`clathra oci` has no command {:?}", words[0]))
                    .help("see `clathra oci --help`"))
            }
        }
        .map(|()| 0)
    }
}

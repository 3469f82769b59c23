//! The OCI runtime: runc's commands, with a sandbox for each container.
//!
//! `create` leaves a copy of itself behind as the sandbox's monitor. That is the process whose number
//! callers are given, and it exits with the guest's status. Later commands find it through a
//! directory of [`state`], and send it orders on a socket there. `exec` leaves a copy too, which stands
//! for its process in the same way.

mod cgroup;
mod config;
mod create;
mod exec;
mod hooks;
mod lifecycle;
mod log;
mod mounts;
mod namespaces;
mod preopens;
mod proxy;
mod queries;
mod seccomp;
mod state;
mod terminal;

use std::io;
use std::process::ExitCode;

use self::log::Log;
pub use self::mounts::host_mounts;
use self::state::Root;
use crate::arguments::oci::{Action, Options};
use crate::commands::print;
use crate::error::{Error, Result};
use crate::text::reason;

/// The version of the runtime specification whose fields are all known here.
const SPECIFICATION: &str = "1.3.0";

/// What every command has.
struct Runtime {
    root: Root,
    log: Log,
    systemd_cgroup: bool,
}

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
            Action::Run { creation, detach, keep } => return self.run(&creation, detach, keep),
            Action::Exec(execution) => return self.exec(execution),
            Action::Create(creation) => self.create(&creation, true).map(drop),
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

/// For `map_err`. `action` completes "cannot".
fn cannot<E: Into<io::Error>>(action: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |error| Error::new(format!("cannot {action}: {}", reason(&error.into())))
}

/// The refusal of a part of the configuration. `why` follows its name.
fn refusal(field: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::new(format!("unsupported configuration: {field} {why}"))
}

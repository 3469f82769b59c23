//! The OCI runtime: runc's commands, with a sandbox for each container.
//!
//! `create` forks a process that stays behind as the sandbox's monitor. Callers are given its PID, and
//! it exits with the guest's status. Later commands find it through the container's state directory,
//! and send it commands on a socket there. `exec` forks a proxy for its process in the same way.
#![forbid(unsafe_code)]

mod cgroup;
mod command;
mod config;
mod create;
mod errors;
mod exec;
mod fields;
mod hooks;
mod lifecycle;
mod log;
mod mounts;
mod namespaces;
mod options;
mod preopens;
mod proxy;
mod queries;
mod runtime;
mod seccomp;
mod state;
mod terminal;

pub use self::command::command;
pub use self::options::Options;

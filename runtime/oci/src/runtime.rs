//! The global options, as every command uses them.

use crate::log::Log;
use crate::state::Root;

/// Each command is a method, in the file for its subject.
pub struct Runtime {
    pub root: Root,
    pub log: Log,
    pub systemd_cgroup: bool,
}

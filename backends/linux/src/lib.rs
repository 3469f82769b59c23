//! Clathra's Linux backend: the launcher and the reference monitor.
//!
//! [`run`] confines a new process, executes the picoprocess image in it, and then serves it as its
//! monitor until it ends.

mod error;
mod features;

pub use error::Error;
pub use features::{HostFeatures, NAMESPACES_VARIABLE, Namespaces, probe};
use libos_core::pal::{Outcome, Report};
use libos_core::policy::Config;
pub use native_pal::protocol::Statistics;

/// What to run.
#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    /// The backend adds the wasm engine's mounts, and sets `engine`.
    pub config: Config,
}

/// A sandbox that is over.
#[derive(Clone, Debug)]
pub struct Finished {
    pub outcome: Outcome,
    /// All zero if the sandbox died before it could send them.
    pub statistics: Statistics,
}

/// Runs a sandbox to its end, on the caller's standard streams.
///
/// `report` gets each [`Report::Trace`] and [`Report::Refused`]. The signals that are passed on to
/// the guest stay blocked in the calling thread meanwhile; any other thread must block them too.
pub fn run(_sandbox: Sandbox, _report: &mut dyn FnMut(Report)) -> Result<Finished, Error> {
    Err(Error::Host { action: "start the sandbox", source: std::io::ErrorKind::Unsupported.into() })
}

//! The host's part in a sandbox's limits.
//!
//! | Limit | Always | With a [cgroup](crate::cgroup) |
//! |---|---|---|
//! | Time | the [`Watchdog`] ends the sandbox | |
//! | Memory | the watchdog samples a [`Meter`], and ends the sandbox | `memory.max` |
//! | Processes | the kernel inside refuses | `pids.max` |

pub mod deadline;
mod meter;
mod procfs;
mod watchdog;

pub use self::meter::Meter;
pub use self::procfs::PidMap;
pub use self::watchdog::Watchdog;

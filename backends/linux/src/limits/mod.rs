//! The host's part in a sandbox's limits.
//!
//! | Limit | Always | With a [`Cgroup`] |
//! |---|---|---|
//! | Time | the [`Watchdog`] ends the sandbox | |
//! | Memory | the watchdog samples a [`Meter`], and ends the sandbox | `memory.max` |
//! | Processes | the kernel inside refuses | `pids.max` |

mod cgroup;
pub mod deadline;
mod meter;
mod procfs;
mod watchdog;

pub use self::cgroup::{CGROUP_VARIABLE, Cgroup, Entrance, delegated_cgroup};
pub use self::meter::Meter;
pub use self::procfs::PidMap;
pub use self::watchdog::Watchdog;

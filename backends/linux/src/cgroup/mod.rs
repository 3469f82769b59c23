//! Linux's `cgroups(7)`, with which the host kernel enforces limits.
//!
//! | For | Type | Where |
//! |---|---|---|
//! | A container | [`Cgroup`] | where its engine says, in each hierarchy of either version |
//! | Any other sandbox | `SandboxCgroup` | inside a delegated cgroup of version 2 |

mod container;
mod delegated;
mod directory;
mod hierarchy;

pub use self::container::{Cgroup, Error, Setting};
pub use self::delegated::CGROUP_VARIABLE;
pub(crate) use self::delegated::{ProcsFile, SandboxCgroup, delegated_cgroup};
pub use self::directory::OomKills;

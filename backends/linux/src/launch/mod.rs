//! The launcher: starts picoprocess 0, confined in every way but the seccomp filter, which the
//! image installs itself once it has set its signal handlers.
//!
//! | | With namespaces | Without |
//! |---|---|---|
//! | Files | only the policy's mounts exist; Landlock too, if present | Landlock, ABI 3 or later |
//! | Signals | no host process has a PID | Landlock's scope, or before ABI 6 none are sent |
//! | The end | PID 1 takes the rest with it | the process group is killed |

mod boot;
mod child;
mod death_signal;
mod failure;
mod image;
mod isolation;
mod launcher;
mod mode;
mod namespaces;
mod process;
mod ruleset;
mod streams;

pub use self::boot::in_file;
pub use self::death_signal::{DeathSignal, signal_on_input};
pub use self::isolation::{IdMap, Isolation};
pub use self::launcher::{Launcher, Running, try_listener};
pub use self::mode::{ContainerConfig, LaunchMode};
pub use self::namespaces::{leave_host_root, try_namespaces};
pub use self::process::Process;
pub use self::ruleset::landlock_abi;
pub use self::streams::Streams;

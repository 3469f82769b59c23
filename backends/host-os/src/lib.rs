//! Operations on the host's file descriptors that the monitor and the hosted PAL both make.
//!
//! No policy is applied here: the monitor calls these once it has judged a request.

pub mod activation;
mod address;
mod closed_streams;
mod errno;
pub mod inotify;
pub mod metadata;
pub mod mountinfo;
pub mod network;
mod proc_fd;
mod user;
pub mod xattr;

pub use self::closed_streams::closed_streams;
pub use self::errno::checked;
pub use self::user::{cache_directory, caller, data_directory};

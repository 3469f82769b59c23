//! What a sandbox may see and do.
//!
//! A [`Policy`] is plain data, with every default already filled in. It is applied twice: by the
//! kernel, for right errors and explanations, and by the host, for security.

pub mod activation;
mod config;
pub mod container;
pub mod domain;
mod limits;
mod mounts;
pub mod network;
mod program;
mod refusal;
mod subset;
mod usage;
mod wasi;

pub use self::config::{Config, HOST_NAME, Policy};
pub use self::limits::{Limit, Limits};
pub use self::mounts::{
    HostAccess, KeySource, Mount, NamePattern, Outline, ReadOnlyNames, Seal, Source, beneath,
};
pub use self::program::{Program, ResourceLimit, User};
pub use self::refusal::Refusal;
pub use self::subset::{Grant, Subset};
pub use self::usage::{Act, Usage};
pub use self::wasi::{Preopen, Service};

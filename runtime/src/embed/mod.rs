//! The library: WASI for a program's own `Linker`, and domains for its own code. All that is public
//! here is stable API.

mod builder;
pub(crate) mod cache;
mod domains;
mod error;
mod policy;
mod wasi;

pub use self::builder::Builder;
pub use self::domains::Domains;
pub use self::error::Error;
pub use self::policy::Policy;
pub use self::wasi::{KillSwitch, Wasi, add_to_linker, exit_status};

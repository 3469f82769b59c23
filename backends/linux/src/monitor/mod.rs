//! The reference monitor: stays outside a sandbox, and does for it what the host kernel cannot
//! judge.
//!
//! It trusts no message, and never waits for the sandbox but in its one `poll`. Work that may take
//! long is handed, with a [`Responder`](crate::channel::Responder), to another thread.

mod busy_poll;
mod caller;
mod checkpoints;
mod child_sandboxes;
mod compiler;
mod control;
mod enclaves;
mod event_loop;
mod file_workers;
mod files;
mod filter;
mod idle_memory;
mod in_view;
mod mode;
mod mounted_files;
mod network;
mod requests;
mod sandbox;
mod start;

pub use self::caller::Caller;
pub use self::compiler::{fill_cache, precompile};
pub use self::enclaves::Quoter;
pub use self::event_loop::{Finished, Monitor};
pub use self::start::{start_container, start_enclave_host, start_movable};
#[cfg(any(test, feature = "test-kernel"))]
pub use self::{compiler::compiler, start::start_test_kernel};

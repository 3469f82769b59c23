//! Bundles and signing. See `docs/bundles.md`.
//!
//! A bundle is one file with a manifest and all that its guest only reads: [`pack`] writes one, and
//! [`Bundle`] opens one. [`consent`] decides whether it gets the host access that it asks for. With
//! the `sgx` feature, `enclave` does the same packaging for a signed enclave. Both keep only the
//! system files that [`Dependencies`] finds.
#![forbid(unsafe_code)]

mod archive;
pub mod consent;
mod copying;
mod dependencies;
#[cfg(feature = "sgx")]
pub mod enclave;
mod format;
pub mod keys;
mod outline;
mod packing;
mod reading;
mod request;

pub use clathra_keys::SigningKey;

pub use self::dependencies::{Dependencies, Loader};
pub use self::format::{VERSION, is_bundle};
pub use self::packing::{PackJob, pack};
pub use self::reading::{Bundle, TreeStats};

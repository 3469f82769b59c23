//! Bundles and signing. See `docs/bundles.md`.
//!
//! A bundle is one file with a manifest and all that its guest only reads: [`pack`] writes one, and
//! [`Bundle`] opens one. [`consent`] decides whether it gets the host access that it asks for. With
//! the `sgx` feature, `enclave` does the same packaging for a signed enclave. Both keep only the
//! system files that [`Needs`] finds.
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
mod signature;

pub use self::dependencies::{Loader, Needs};
pub use self::format::{VERSION, is_bundle};
pub use self::packing::{Order, pack};
pub use self::reading::{Bundle, Census};
pub use self::signature::SigningKey;

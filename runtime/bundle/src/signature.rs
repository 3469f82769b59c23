//! Signing keys, which sign bundles and SGX enclaves alike.
//!
//! A build without the SGX backend compiles that crate's two key modules here, so that it can still
//! sign and check bundles.

#[cfg(not(feature = "sgx"))]
#[path = "../../../backends/sgx/src/signature/detached.rs"]
mod detached;
#[cfg(not(feature = "sgx"))]
#[path = "../../../backends/sgx/src/signature/key.rs"]
mod key;

#[cfg(feature = "sgx")]
pub use clathra_sgx::signature::{PublicKey, SigningKey};

#[cfg(not(feature = "sgx"))]
pub use self::{detached::PublicKey, key::SigningKey};

//! The signer's key, which signs SGX enclaves and bundles alike.

mod detached;
mod key;
#[cfg(feature = "sgx")]
mod sigstruct;

pub use self::detached::PublicKey;
pub use self::key::{KeyError, SigningKey, debug_key};

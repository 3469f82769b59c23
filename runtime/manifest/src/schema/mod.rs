//! The TOML schemas of a manifest and of a signed manifest.

pub(crate) mod manifest;
pub mod signed;

pub use self::manifest::{Limits, Network, Parsed, Sha256};

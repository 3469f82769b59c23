//! Clathra's SGX backend: the signer, the loader, the untrusted half and the simulator.

mod blueprint;
#[cfg(feature = "edp")]
pub mod edp;
mod error;
mod host;
pub mod image;
pub mod machine;
mod measurement;
mod pages;
pub mod quote;
pub mod signature;

pub use blueprint::{Blueprint, Run};
pub use error::Error;
pub use host::{Launch, run};

/// The enclave image, an ELF file.
pub static IMAGE: &[u8] = include_bytes!(env!("ENCLAVE_IMAGE"));

//! Clathra's SGX backend: the signer, the loader, the untrusted half and the simulator.

mod blueprint;
pub mod image;
pub mod machine;
mod measurement;
pub mod signature;

pub use blueprint::{Blueprint, Run};

//! Why an enclave does not run, or runs no further.

use std::io;

use crate::machine;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error(transparent)]
    Sandbox(#[from] clathra_linux::Error),
    #[error("its host has failed: {0}")]
    Host(#[from] io::Error),
    #[error("it has asked its host for something that makes no sense")]
    Protocol,
    /// It has left its own reason in the untrusted memory, if it could.
    #[error("it has given no reason")]
    Aborted,
}

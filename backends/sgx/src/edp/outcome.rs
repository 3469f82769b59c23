//! How an EDP enclave ends, or fails to run.

use sgx_isa::Sigstruct;

use crate::machine;

/// How an enclave has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Succeeded,
    /// The ABI has one bit for a panic and for every status but 0.
    Failed,
    /// These enclaves handle no exception.
    Faulted,
    TimedOut,
}

/// Why an enclave cannot run, or go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("its SGXS form is not valid: {0:#}")]
    Format(anyhow::Error),
    #[error("its signature has {0} bytes, and a SIGSTRUCT has {size}", size = Sigstruct::UNPADDED_SIZE)]
    SignatureSize(usize),
    #[error(transparent)]
    Machine(#[from] machine::Error),
    #[error("enclave-runner has stopped: {0:#}")]
    Runner(anyhow::Error),
}

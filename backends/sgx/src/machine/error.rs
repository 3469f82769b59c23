//! Why an enclave cannot be built or entered.

use std::io;

/// A failure of the machine.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("SGX is not available: {0}; `--backend sgx-sim` simulates it, which protects nothing")]
    NoHardware(String),
    #[error("the SGX simulator needs {0}")]
    NoSimulator(&'static str),
    /// A check of the processor's, or of the driver's, has failed.
    #[error("{instruction} failed: {reason}")]
    Refused { instruction: &'static str, reason: &'static str },
    #[error("cannot {action}: {error}")]
    Host { action: &'static str, error: io::Error },
}

impl Error {
    /// For `map_err`.
    pub(super) fn host<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |error| Self::Host { action, error: error.into() }
    }
}

/// One of the checks that `instruction` makes.
pub(super) fn require(
    instruction: &'static str,
    holds: bool,
    reason: &'static str,
) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Refused { instruction, reason }) }
}

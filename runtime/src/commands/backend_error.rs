//! Converts the Linux backend's errors, which the shared error type does not know.

use clathra_manifest::error::Error;

pub fn backend_error(error: clathra_linux::Error) -> Error {
    Error::new(error.to_string()).maybe_help(error.help())
}

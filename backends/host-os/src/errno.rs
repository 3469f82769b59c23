//! `errno` after a call through libc, as a `Result`.

use std::io;

/// The result of a call through libc.
pub fn checked(result: impl Into<i64>) -> rustix::io::Result<()> {
    match result.into() {
        -1 => Err(rustix::io::Errno::from_io_error(&io::Error::last_os_error())
            .unwrap_or(rustix::io::Errno::IO)),
        _ => Ok(()),
    }
}

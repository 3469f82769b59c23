//! Writing to standard output and standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use crate::error::{Error, Result};
use crate::text::reason;

/// Prints a command's answer. A reader may leave before its end.
pub fn print(lines: &[String]) -> Result<()> {
    match writeln!(io::stdout(), "{}", lines.join("\n")) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to standard output: {}", reason(&error))))
        }
        _ => Ok(()),
    }
}

/// Puts a line on standard error in one write, so that a guest's output cannot split it.
pub fn say(line: impl Display) {
    // A closed standard error must not end the sandbox.
    let _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

//! The subcommands, one to a file.

mod check;
mod doctor;
mod lock;
mod run;
mod vault;

use std::io::{self, ErrorKind, Write};

pub use self::check::check;
pub use self::doctor::doctor;
pub use self::lock::lock;
pub use self::run::run;
pub use self::vault::{keygen, vault};
use crate::error::{Error, Result};
use crate::text::reason;

/// Prints a command's answer. A reader may leave before its end.
fn print(lines: &[String]) -> Result<()> {
    match writeln!(io::stdout(), "{}", lines.join("\n")) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::new(format!("cannot write to standard output: {}", reason(&error))))
        }
        _ => Ok(()),
    }
}

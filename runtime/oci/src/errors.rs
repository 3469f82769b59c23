//! The two forms of error message: a failed action, and an unsupported configuration.

use std::io;

use clathra_linux::cgroup;
use clathra_manifest::error::Error;
use clathra_manifest::text::reason;

/// For `map_err`. `action` completes "cannot".
pub fn cannot<E: Into<io::Error>>(action: impl std::fmt::Display) -> impl Fn(E) -> Error {
    move |error| Error::new(format!("cannot {action}: {}", reason(&error.into())))
}

/// The refusal of a part of the configuration. `why` follows its name.
pub fn refusal(field: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::new(format!("unsupported configuration: {field} {why}"))
}

pub fn cgroup_failure(error: cgroup::Error) -> Error {
    match error {
        cgroup::Error::Host { action, source } => cannot(action)(source),
        cgroup::Error::NoFreezer => Error::new(error.to_string()),
    }
}

//! The errors of `inspect`.

use std::fmt::Display;
use std::path::Path;

use clathra_manifest::error::Error;
use clathra_manifest::text::reason;
use footprint::Failure;

pub fn refusal(file: &Path, why: impl Display) -> Error {
    Error::new(format!("cannot inspect {file:?}: {why}"))
}

pub fn unreadable(file: &Path, error: footprint::Error) -> Error {
    match error {
        footprint::Error::Io(error) => refusal(file, reason(&error)),
        _ => refusal(file, error),
    }
}

pub fn failure(Failure { file, error }: Failure) -> Error {
    unreadable(&file, error)
}

//! The `clathra` command.
//!
//! Options and a manifest make a `Request`, which says what the user asked for. A
//! `Plan` fills in every default from this host, and a backend runs it.
#![forbid(unsafe_code)]

mod arguments;
mod commands;
mod enclave;
mod error;
mod explain;
mod manifest;
mod outcome;
mod plan;
mod quantity;
mod request;
mod text;
mod vault;
mod view;

use std::process::ExitCode;

use clap::Parser;

use crate::arguments::Command;
use crate::error::Status;
pub use crate::manifest::parse as parse_manifest;

/// Does what this process's arguments say.
pub fn command() -> ExitCode {
    let result = match Command::try_parse() {
        Ok(Command::Run(options)) => commands::run(*options, None),
        Ok(Command::Serve { run, serve }) => commands::run(*run, Some(serve)),
        Ok(Command::Check { file }) => commands::check(&file),
        Ok(Command::Lock { file, output }) => commands::lock(&file, &output),
        Ok(Command::Keygen(kind)) => commands::keygen(kind),
        Ok(Command::Vault(action)) => commands::vault(action),
        Ok(Command::Doctor) => commands::doctor(),
        Err(message) => {
            // With the stream gone there is nobody to tell.
            let _ = message.print();
            return if message.use_stderr() { Status::Failed.into() } else { ExitCode::SUCCESS };
        }
    };
    result.unwrap_or_else(|error| {
        text::say(&error);
        error.status().into()
    })
}

//! The subcommands, and the dispatch to them.

mod backend_error;
mod check;
mod checkpoint;
mod compile;
mod doctor;
#[cfg_attr(not(feature = "edp"), path = "disabled/edp.rs")]
mod edp;
mod hosted;
mod import_gramine;
mod inspect;
mod learn;
mod lock;
mod manual;
mod pack;
mod reporting;
mod run;
mod sections;
#[cfg_attr(not(feature = "sgx"), path = "disabled/sgx.rs")]
mod sgx;
mod time_limit;
mod vault;

use std::process::ExitCode;

use clap::Parser;
use clathra_manifest::error::Status;
use clathra_manifest::output::say;

use self::check::check;
use self::checkpoint::{checkpoint, restore};
use self::compile::compile;
use self::doctor::doctor;
use self::import_gramine::import_gramine;
use self::inspect::inspect;
use self::learn::learn;
use self::lock::lock;
use self::manual::{completions, manual};
use self::pack::pack;
use self::run::run;
use self::sgx::{sign, verify};
use self::vault::{keygen, vault};
use crate::arguments::Command;

/// Does what this process's arguments say.
pub fn command() -> ExitCode {
    let command = Command::try_parse_from(crate::arguments::command_line());
    time_limit::set(command.as_ref().ok().and_then(Command::timeout), false);
    let result = match command {
        Ok(Command::Run(options)) => run(*options, None),
        Ok(Command::Serve { run: options, serve }) => run(*options, Some(serve)),
        Ok(Command::Checkpoint(options)) => checkpoint(options),
        Ok(Command::Restore(options)) => restore(*options),
        Ok(Command::Cc { args }) => clathra_cc::command(args),
        Ok(Command::Compile { files, domain }) => compile(&files, domain),
        Ok(Command::Check { file }) => check(&file),
        Ok(Command::Learn(options)) => learn(*options),
        Ok(Command::ImportGramine(options)) => import_gramine(options),
        Ok(Command::Inspect(options)) => inspect(options),
        Ok(Command::Lock { file, output }) => lock(&file, &output),
        Ok(Command::Pack(options)) => pack(options),
        Ok(Command::Sign(options)) => sign(options),
        Ok(Command::Verify(options)) => verify(*options),
        Ok(Command::Keygen(kind)) => keygen(kind),
        Ok(Command::Vault(action)) => vault(action),
        Ok(Command::Oci(options)) => Ok(clathra_oci::command(*options)),
        Ok(Command::Doctor) => doctor(),
        Ok(Command::Completions { shell }) => completions(shell),
        Ok(Command::Manual { directory }) => manual(&directory),
        Err(message) => {
            // With the stream gone there is nobody to tell.
            let _ = message.print();
            return if message.use_stderr() { Status::Failed.into() } else { ExitCode::SUCCESS };
        }
    };
    result.unwrap_or_else(|error| {
        say(&error);
        error.status().into()
    })
}

//! Replaces the `edp` module in a build without that feature.

use std::process::ExitCode;

use clathra_manifest::error::{Error, Result};

use crate::arguments::RunOptions;

pub fn run(_: RunOptions) -> Result<ExitCode> {
    let why = "this clathra was built without the `edp` feature";
    Err(Error::new(format!("cannot run a Fortanix enclave: {why}"))
        .help("build it with `--features edp`"))
}

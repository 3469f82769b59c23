//! `clathra completions` and `clathra manual`, which are made from the same text as `--help`.

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use clathra_manifest::error::Result;
use clathra_manifest::files::cannot_write;
use clathra_manifest::output::print;

use crate::arguments::Command;

pub fn completions(shell: Shell) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "clathra", &mut script);
    print(&[String::from_utf8_lossy(&script).trim_end().into()])?;
    Ok(ExitCode::SUCCESS)
}

pub fn manual(directory: &Path) -> Result<ExitCode> {
    fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Command::command(), directory))
        .map_err(|error| cannot_write(directory, &error))?;
    Ok(ExitCode::SUCCESS)
}

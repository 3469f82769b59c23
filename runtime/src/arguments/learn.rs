//! The options of `clathra learn`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::Args;

use super::policy::PolicyOptions;

#[derive(Debug, Args)]
#[command(
    args_override_self = true,
    override_usage = "clathra learn [OPTIONS] -o FILE PROGRAM [ARGS...]",
    after_help = "This run is not confined: the program can read and change your files, and use \
                  the network.\nFor a server, send it typical requests, then stop it with Ctrl-C. The \
                  policy options go into the manifest."
)]
pub struct LearnOptions {
    /// A program that you trust, and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required = true)]
    pub command: Vec<OsString>,
    /// Write the manifest here
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub policy: PolicyOptions,
}

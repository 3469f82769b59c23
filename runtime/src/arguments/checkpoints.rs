//! The options of `checkpoint` and `restore`.

use std::path::PathBuf;

use clap::Args;

use super::parsers;
use super::policy::PolicyOptions;

#[derive(Debug, Args)]
pub struct CheckpointOptions {
    /// The sandbox's name, as given to `run --name` or `restore --name`
    #[arg(value_parser = parsers::name)]
    pub name: String,
    /// Write the image here; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Keep the sandbox running; the image then needs `restore --copy`
    #[arg(long)]
    pub leave_running: bool,
}

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct RestoreOptions {
    /// The checkpoint image; - is standard input
    pub file: PathBuf,
    /// Use this manifest's policy instead of the one in the image
    #[arg(short, long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Grant the host files and network access that the image asks for
    #[arg(long)]
    pub accept_policy: bool,
    /// Restore an image that has been restored before, or whose sandbox was left running; copies
    /// can generate the same keys and nonces
    #[arg(long)]
    pub copy: bool,
    /// Name the sandbox, so that `checkpoint` can save it
    #[arg(long, value_parser = parsers::name)]
    pub name: Option<String>,
    /// Print the guest's system calls on standard error
    #[arg(long)]
    pub trace: bool,
    /// For each access that the policy denies, print the option that would allow it
    #[arg(long)]
    pub explain: bool,
    /// At exit, write counts of system calls, traps and host calls as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyOptions,
}

//! The options of `checkpoint` and `restore`.

use std::path::PathBuf;

use clap::Args;

use super::parsers;
use super::policy::PolicyOptions;

#[derive(Debug, Args)]
pub struct CheckpointOptions {
    /// What `run --name` or `restore --name` has called the sandbox
    #[arg(value_parser = parsers::name)]
    pub name: String,
    /// Where the image goes; - is standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Let the sandbox go on afterwards; the image then needs `restore --copy`
    #[arg(long)]
    pub leave_running: bool,
}

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct RestoreOptions {
    /// The image; - is standard input
    pub file: PathBuf,
    /// Take the policy from a manifest, in place of the one that the image asks for
    #[arg(short, long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// Give the image the host's files and network that it asks for
    #[arg(long)]
    pub accept_policy: bool,
    /// Restore an image that has been restored before, or whose sandbox was left running; copies
    /// can make the same keys and nonces
    #[arg(long)]
    pub copy: bool,
    /// A name for `checkpoint`
    #[arg(long, value_parser = parsers::name)]
    pub name: Option<String>,
    /// Print the guest's system calls on standard error
    #[arg(long)]
    pub trace: bool,
    /// For each refusal by the policy, print the option that would allow it
    #[arg(long)]
    pub explain: bool,
    /// At exit, write counts of system calls, traps and host calls as JSON
    #[arg(long, value_name = "FILE")]
    pub stats: Option<PathBuf>,
    #[command(flatten)]
    pub policy: PolicyOptions,
}

//! The command line of `clathra oci`, which matches runc's.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use libos_base::abi::signal::Signal;

#[derive(Debug, Args)]
#[command(arg_required_else_help = true, args_override_self = true)]
pub struct Options {
    /// The directory for container state [default: /run/clathra, or in $XDG_RUNTIME_DIR]
    #[arg(long, global = true, value_name = "DIRECTORY")]
    pub root: Option<PathBuf>,
    /// Append errors and warnings to this file
    #[arg(long, global = true, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// The format of the log file
    #[arg(long, global = true, value_name = "FORMAT", default_value = "text")]
    pub log_format: LogFormat,
    /// Read cgroupsPath as SLICE:PREFIX:NAME
    #[arg(long, global = true)]
    pub systemd_cgroup: bool,
    /// Ignored; accepted for compatibility with runc
    #[arg(long, global = true)]
    pub debug: bool,
    /// Ignored; accepted for compatibility with runc
    #[arg(long, global = true, value_name = "WHEN")]
    pub rootless: Option<String>,
    /// Print the versions of Clathra and of the OCI runtime specification
    #[arg(short = 'v', long)]
    pub version: bool,
    #[command(subcommand)]
    pub action: Option<Action>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

#[derive(Debug, Subcommand)]
pub enum Action {
    /// Create a container from a bundle, without starting it
    Create(CreateOptions),
    /// Start the program of a created container
    Start { id: String },
    /// Create and start a container, wait for it, and delete it
    Run {
        #[command(flatten)]
        options: CreateOptions,
        /// Return once it has started
        #[arg(short, long)]
        detach: bool,
        /// Keep the container after it exits
        #[arg(long)]
        keep: bool,
    },
    /// Print a container's state
    State { id: String },
    /// Send a signal to a container's first process
    Kill {
        /// Send the signal to all of the container's processes
        #[arg(short, long)]
        all: bool,
        id: String,
        /// A signal name or number; 0 only checks that the container is alive
        #[arg(default_value = "TERM", value_parser = signal)]
        signal: i32,
    },
    /// Remove a container that has stopped
    Delete {
        /// Kill the container first if it is running
        #[arg(short, long)]
        force: bool,
        id: String,
    },
    /// Run another process in a container
    Exec(ExecOptions),
    /// List the containers
    List {
        #[arg(short, long, default_value = "table")]
        format: Format,
        /// Print only their IDs
        #[arg(short, long)]
        quiet: bool,
    },
    /// List a container's host processes
    Ps {
        #[arg(short, long, default_value = "table")]
        format: Format,
        id: String,
    },
    /// Pause a container
    Pause { id: String },
    /// Resume a paused container
    Resume { id: String },
    /// Change the limits of a container's cgroup
    Update {
        /// The limits, as JSON in the form of linux.resources; - is standard input
        #[arg(short, long, value_name = "FILE")]
        resources: PathBuf,
        id: String,
    },
    /// Print the supported OCI features
    Features,
    #[command(external_subcommand)]
    Other(Vec<String>),
}

#[derive(Debug, Args)]
pub struct CreateOptions {
    /// The directory that holds config.json
    #[arg(short, long, value_name = "DIRECTORY", default_value = ".")]
    pub bundle: PathBuf,
    #[command(flatten)]
    pub process_options: ProcessOptions,
    /// Ignored; accepted for compatibility with runc
    #[arg(long)]
    pub no_pivot: bool,
    /// Accepted for compatibility with runc; a sandbox has no keyring
    #[arg(long)]
    pub no_new_keyring: bool,
    pub id: String,
}

#[derive(Debug, Args)]
pub struct ExecOptions {
    /// The process, as JSON in the form of `process` in config.json, instead of COMMAND
    #[arg(short, long, value_name = "FILE", conflicts_with = "command")]
    pub process: Option<PathBuf>,
    /// Return once it has started
    #[arg(short, long)]
    pub detach: bool,
    /// Allocate a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// The working directory
    #[arg(long, value_name = "GUEST")]
    pub cwd: Option<String>,
    /// Set an environment variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    pub env: Vec<String>,
    /// The user and group IDs
    #[arg(short, long, value_name = "UID[:GID]", value_parser = ids)]
    pub user: Option<(u32, Option<u32>)>,
    #[command(flatten)]
    pub process_options: ProcessOptions,
    pub id: String,
    /// A program and its arguments
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        required_unless_present = "process"
    )]
    pub command: Vec<String>,
}

/// How a caller gets hold of a new process.
#[derive(Debug, Args)]
pub struct ProcessOptions {
    /// Send the master side of the process's terminal to this Unix socket
    #[arg(long, value_name = "SOCKET")]
    pub console_socket: Option<PathBuf>,
    /// Write to this file the PID of a host process that exits with the guest's status
    #[arg(long, value_name = "FILE")]
    pub pid_file: Option<PathBuf>,
    /// The number of descriptors to pass on after the standard streams; only 0 is supported
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    pub preserve_fds: u32,
}

fn ids(text: &str) -> Result<(u32, Option<u32>), std::num::ParseIntError> {
    Ok(match text.split_once(':') {
        Some((uid, gid)) => (uid.parse()?, Some(gid.parse()?)),
        None => (text.parse()?, None),
    })
}

fn signal(text: &str) -> Result<i32, &'static str> {
    /// As libc has it, which keeps two for itself.
    const FIRST_REAL_TIME: i32 = 34;
    const LAST: i32 = 64;
    let name = text.to_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let from = |base: &str, number: i32| match name.strip_prefix(base)? {
        "" => Some(number),
        offset => number.checked_add(offset.parse().ok()?),
    };
    let is_named =
        |&number: &i32| Signal::new(number).is_ok_and(|it| format!("{it:?}")[3..] == *name);
    (text.parse().ok())
        .or_else(|| (1..=LAST).find(is_named))
        .or_else(|| from("RTMIN", FIRST_REAL_TIME))
        .or_else(|| from("RTMAX", LAST))
        .filter(|number| (0..=LAST).contains(number))
        .ok_or("expected a signal name or number")
}

#[cfg(test)]
mod tests {
    use super::signal;

    #[test]
    fn a_signal_is_a_name_or_a_number() {
        let known = ["15", "term", "SIGKILL", "SIGRTMIN+3", "RTMAX-1", "0"].map(signal);
        assert_eq!(known, [15, 15, 9, 37, 63, 0].map(Ok));
        assert!(["65", "-1", "SIG", "RTMAX+1", "STOPP"].map(signal).iter().all(Result::is_err));
    }
}

//! The command line. Doc comments here are the text of `--help`.

mod bundles;
mod checkpoints;
pub mod enclaves;
mod gramine;
mod inspect;
mod learn;
mod mounts;
mod parsers;
mod policy;
mod run;
mod serve;
mod vault;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use clathra_manifest::quantity::Period;

pub use self::bundles::PackOptions;
pub use self::checkpoints::{CheckpointOptions, RestoreOptions};
pub use self::enclaves::{SignOptions, VerifyOptions};
pub use self::gramine::ImportOptions;
pub use self::inspect::InspectOptions;
pub use self::learn::LearnOptions;
pub use self::run::{Backend, RunOptions};
pub use self::serve::ServeOptions;
pub use self::vault::{KeyKind, VaultAction};

/// Under this name the executable is `clathra oci`, since an engine can be given only a path.
const OCI_NAME: &str = "clathra-oci";

/// This process's arguments, with `oci` put in if its name stands for that.
pub fn command_line() -> Vec<OsString> {
    let mut command_line: Vec<_> = env::args_os().collect();
    if command_line.first().is_some_and(|name| Path::new(name).ends_with(OCI_NAME)) {
        command_line.splice(..1, ["clathra".into(), "oci".into()]);
    }
    command_line
}

/// Runs Linux programs and WebAssembly on a library OS, under one policy
#[derive(Debug, Parser)]
#[command(name = "clathra", version, defer = true)]
pub enum Command {
    /// Run a program in a sandbox
    #[command(
        override_usage = "clathra run [OPTIONS] PROGRAM [ARGS...]\n       \
                          clathra run [OPTIONS] -m FILE [-- ARGS...]",
        after_help = "The exit status is the guest's, or 128 + the signal that ended it; 124 for \
                      --timeout, 137 for --memory or a checkpoint,\n125 for Clathra's own errors, 126 for a \
                      program that cannot be run, 127 for one that is not found."
    )]
    Run(Box<RunOptions>),
    /// Serve a wasi:http component, with a fresh instance for each request
    #[command(
        override_usage = "clathra serve [OPTIONS] --addr ADDR:PORT COMPONENT [ARGS...]\n       \
                          clathra serve [OPTIONS] -m FILE [-- ARGS...]",
        after_help = "After SIGTERM or SIGINT, running requests finish and the status is 0."
    )]
    Serve {
        #[command(flatten)]
        run: Box<RunOptions>,
        #[command(flatten)]
        serve: ServeOptions,
    },
    /// Save a running sandbox in a checkpoint image, and stop it
    Checkpoint(CheckpointOptions),
    /// Restore a sandbox from a checkpoint, here or on another machine
    Restore(Box<RestoreOptions>),
    /// Compile C to wasm with POSIX, with the arguments of cc
    #[command(
        override_usage = "clathra cc ARGS...\n       clathra cc --setup [TARBALL]",
        after_help = "It runs clang 22 or later. --setup builds the C library from musl's release, \
                      which the first use does by itself."
    )]
    Cc {
        /// What clang takes
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Compile wasm files into the cache, ahead of their first run
    Compile {
        /// Modules or components
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Compile them for use as domains
        #[arg(long)]
        domain: bool,
    },
    /// Validate a manifest or a bundle, and print what it grants or asks for
    Check {
        /// The manifest or the bundle
        file: PathBuf,
    },
    /// Run a program that you trust, unconfined, and write a manifest that grants what it used
    Learn(Box<LearnOptions>),
    /// Convert a Gramine manifest or template, and report how each key was handled
    ImportGramine(ImportOptions),
    /// List the APIs that a program can use, and which of them Clathra lacks, without running it
    #[command(override_usage = "clathra inspect [--json] [--load FILE]... PROGRAM...\n       \
                          clathra inspect [--json] --packages [--popularity FILE]")]
    Inspect(InspectOptions),
    /// Pin the contents and listings of a manifest's trusted mounts
    Lock {
        /// The manifest
        file: PathBuf,
        /// Write the locked manifest here, and its index to OUT.index
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
    /// Pack a manifest and the files that its program reads into a bundle
    Pack(PackOptions),
    /// Lock a manifest, then measure and sign its SGX enclave
    Sign(SignOptions),
    /// Verify an SGX quote, and print its claims
    Verify(Box<VerifyOptions>),
    /// Generate a storage key or a signing key, or print a public key
    Keygen(KeyKind),
    /// Copy files into or out of an encrypted vault
    #[command(subcommand)]
    Vault(VaultAction),
    /// Run containers for Podman or containerd, as runc does
    Oci(Box<clathra_oci::Options>),
    /// Report this host's sandboxing features, and how they affect Clathra
    Doctor,
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Write the manual pages into a directory
    Manual { directory: PathBuf },
}

impl Command {
    /// `--timeout`. It does not bound `learn`, which has a manifest to write afterwards.
    pub fn timeout(&self) -> Option<Duration> {
        let policy = match self {
            Self::Run(run) | Self::Serve { run, .. } => &run.policy,
            Self::Restore(restore) => &restore.policy,
            _ => return None,
        };
        policy.timeout.map(|Period(time)| time)
    }
}

#[cfg(test)]
mod tests {
    use clathra_manifest::request::Request;

    use super::*;

    fn run_options(line: &str) -> RunOptions {
        match Command::try_parse_from(line.split(' ')).unwrap() {
            Command::Run(options) => *options,
            other => panic!("parsed as {other:?}"),
        }
    }

    #[test]
    fn options_end_at_the_program() {
        let options = run_options("clathra run --trace ls --explain -- -m --help");
        assert!(options.trace && !options.explain);
        assert_eq!(options.command, ["ls", "--explain", "--", "-m", "--help"]);
        assert_eq!(run_options("clathra run ls -- x").command, ["ls", "--", "x"]);
    }

    #[test]
    fn a_manifest_takes_arguments_after_two_dashes() {
        assert_eq!(run_options("clathra run -m app.toml -- -v x").command, ["-v", "x"]);
    }

    #[test]
    fn mounts_of_all_kinds_keep_their_order() {
        let options = run_options("clathra run --rw /a --tmpfs /b --ro x::/c/../d --rw /e true");
        let mut request = Request::default();
        options.policy.add_to(&mut request);
        let paths: Vec<_> = request.mounts.iter().map(|mount| &mount.path).collect();
        assert_eq!(paths, ["/a", "/b", "/d", "/e"]);
    }
}

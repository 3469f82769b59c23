//! The command line. Doc comments here are the text of `--help`.

mod bundles;
mod checkpoints;
mod enclaves;
mod gramine;
mod inspect;
mod learn;
mod mounts;

mod serve;

use std::env;
use std::ffi::{OsStr, OsString};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueEnum};
use clathra_manifest::quantity::{EnclaveSize, Period, Size};
use clathra_manifest::request::Request;
use clathra_manifest::values::{GuestPath, UserRequest, Variable};
use libos_base::policy::Limits;
use libos_base::policy::network::Rule;

pub use self::bundles::{ConsentOptions, PackOptions};
pub use self::checkpoints::{CheckpointOptions, RestoreOptions};
pub use self::enclaves::{Demands, SignOptions, VerifyOptions};
pub use self::gramine::ImportOptions;
pub use self::inspect::InspectOptions;
pub use self::learn::LearnOptions;
use self::mounts::Mounts;
pub use self::serve::ServeOptions;

/// Under this name the executable is `clathra oci`, since an engine can be given only a path.
const OCI_NAME: &str = "clathra-oci";

/// This process's arguments, with `oci` put in if its name stands for that.
pub fn words() -> Vec<OsString> {
    let mut words: Vec<_> = env::args_os().collect();
    if words.first().is_some_and(|name| Path::new(name).ends_with(OCI_NAME)) {
        words.splice(..1, ["clathra".into(), "oci".into()]);
    }
    words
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
    /// Save a running sandbox in an image, and end it
    Checkpoint(CheckpointOptions),
    /// Go on from an image, here or on another machine
    Restore(Box<RestoreOptions>),
    /// Validate a manifest or a bundle, and print what it grants or asks for
    Check {
        /// The manifest or the bundle
        file: PathBuf,
    },
    /// Run a program that you trust, unconfined, and write a manifest that grants what it used
    Learn(Box<LearnOptions>),
    /// Convert a Gramine manifest or template, and say what became of each key
    ImportGramine(ImportOptions),
    /// List the APIs that a program can use, and which of them Clathra lacks, without running it
    #[command(override_usage = "clathra inspect [--json] [--load FILE]... PROGRAM...\n       \
                          clathra inspect [--json] --packages [--popularity FILE]")]
    Inspect(InspectOptions),
    /// Pin the contents and listings of a manifest's trusted mounts
    Lock {
        /// The manifest
        file: PathBuf,
        /// Where the locked manifest goes; its index goes beside it, as OUT.index
        #[arg(short, long, value_name = "OUT")]
        output: PathBuf,
    },
    /// Put a manifest and all that its program reads into one file
    Pack(PackOptions),
    /// Lock a manifest, measure its SGX enclave, and sign that
    Sign(SignOptions),
    /// Check an SGX quote, and print what it says
    Verify(Box<VerifyOptions>),
    /// Make a key
    Keygen(KeyKind),
    /// Copy a plain tree into or out of an encrypted one
    #[command(subcommand)]
    Vault(VaultAction),
    /// Run containers for Podman or containerd, as runc does
    Oci(Box<clathra_oci::Options>),
    /// Say what this host offers, and what follows from it
    Doctor,
    /// Print a script that completes Clathra's commands in a shell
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

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct KeyKind {
    /// Write a key for encrypted mounts to this new file
    #[arg(long, value_name = "FILE")]
    pub storage: Option<PathBuf>,
    /// Write a key for signing bundles and SGX enclaves to this new file
    #[arg(long, value_name = "FILE")]
    pub signing: Option<PathBuf>,
    /// Print the public half of this signing key, for --trust
    #[arg(long, value_name = "KEY")]
    pub public: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum VaultAction {
    /// Copy what a directory holds into a vault, which is made if need be
    Import {
        /// The vault's key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        directory: PathBuf,
        vault: PathBuf,
    },
    /// Copy what a vault holds into a new or empty directory
    Export {
        /// The vault's key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        vault: PathBuf,
        directory: PathBuf,
    },
}

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct RunOptions {
    /// An ELF program, #! script, .wasm, .wat or .sgxs file, or a bundle, and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "manifest")]
    pub command: Vec<OsString>,
    /// Take the program and its policy from a manifest, to which options add
    #[arg(short, long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// What confines the guest [default: linux; for an enclave or a signed manifest, sgx]
    #[arg(long, value_enum)]
    pub backend: Option<Backend>,
    /// A name for `checkpoint`
    #[arg(long, value_parser = checkpoints::name)]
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
    #[command(flatten)]
    pub consent: ConsentOptions,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Backend {
    /// A seccomp sandbox
    Linux,
    /// No sandbox: Wasmtime and the kernel alone, for WASI preview 1
    Hosted,
    /// An SGX enclave
    Sgx,
    /// A simulated SGX enclave, which protects nothing
    SgxSim,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyOptions {
    #[command(flatten)]
    mounts: Mounts,
    /// Leave out the read-only view of /usr, /lib, /bin and parts of /etc
    #[arg(long)]
    no_system: bool,
    /// Start here [default: the current directory if the guest can see it, else /]
    #[arg(long, value_name = "GUEST", value_parser = bytes(|text| GuestPath::try_from(text)))]
    cwd: Option<GuestPath>,
    /// Set a variable, or pass the host's on
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = bytes(|text| Variable::try_from(text)))]
    env: Vec<Variable>,
    /// Leave out the default variables
    #[arg(long)]
    clear_env: bool,
    /// The IDs that the guest sees [default: the caller's]
    #[arg(long, value_name = "UID[:GID]")]
    user: Option<UserRequest>,
    /// Allow TCP and UDP sockets on a host address; PORTS is 80, 8000-8100 or *
    #[arg(long, value_name = "ADDR:PORTS")]
    listen: Vec<Rule>,
    /// Allow TCP and UDP to an address, a network or a host name; `any` allows all
    #[arg(long, value_name = "ADDR[/BITS]:PORTS")]
    connect: Vec<Rule>,
    /// Limit the memory in use, tmpfs included, as in 256M or 2G
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Limit the number of processes and threads
    #[arg(long, value_name = "COUNT")]
    max_procs: Option<NonZeroU32>,
    /// End the sandbox after this long, as in 500ms, 30s or 5m
    #[arg(long, value_name = "TIME")]
    timeout: Option<Period>,
    /// The size of each SGX enclave, a power of two [default: 4G]
    #[arg(long, value_name = "SIZE")]
    enclave_size: Option<EnclaveSize>,
}

impl PolicyOptions {
    /// An option that is given, and that means something only to a guest of Clathra's kernel.
    pub fn first_for_the_kernel(&self) -> Option<&'static str> {
        let options = [
            (!self.mounts.0.is_empty(), "a mount"),
            (self.no_system, "--no-system"),
            (self.cwd.is_some(), "--cwd"),
            (!self.env.is_empty(), "--env"),
            (self.clear_env, "--clear-env"),
            (self.user.is_some(), "--user"),
            (self.memory.is_some(), "--memory"),
            (self.max_procs.is_some(), "--max-procs"),
            (self.enclave_size.is_some(), "--enclave-size"),
        ];
        options.into_iter().find_map(|(is_given, option)| is_given.then_some(option))
    }

    /// An option that is given, and that a signed manifest can never take.
    pub fn first_beyond_variables(&self) -> Option<&'static str> {
        let options = [
            (!self.mounts.0.is_empty(), "a mount"),
            (self.no_system, "--no-system"),
            (self.cwd.is_some(), "--cwd"),
            (self.clear_env, "--clear-env"),
            (self.user.is_some(), "--user"),
            (!self.listen.is_empty(), "--listen"),
            (!self.connect.is_empty(), "--connect"),
            (self.memory.is_some(), "--memory"),
            (self.max_procs.is_some(), "--max-procs"),
            (self.timeout.is_some(), "--timeout"),
            (self.enclave_size.is_some(), "--enclave-size"),
        ];
        options.into_iter().find_map(|(is_given, option)| is_given.then_some(option))
    }

    /// An option that is given, and that means something only to a program which is about to start.
    pub fn first_for_a_start(&self) -> Option<&'static str> {
        let options = [
            (self.cwd.is_some(), "--cwd"),
            (!self.env.is_empty(), "--env"),
            (self.clear_env, "--clear-env"),
            (self.user.is_some(), "--user"),
            (self.enclave_size.is_some(), "--enclave-size"),
        ];
        options.into_iter().find_map(|(is_given, option)| is_given.then_some(option))
    }

    pub fn add_to(self, request: &mut Request) {
        request.mounts.extend(self.mounts.0);
        request.no_system |= self.no_system;
        request.cwd = self.cwd.map(|path| (path, None)).or(request.cwd.take());
        request.env.extend(self.env);
        request.clear_env |= self.clear_env;
        request.user = self.user.or(request.user);
        request.network.listen.extend(self.listen);
        request.network.connect.extend(self.connect);
        request.limits = Limits {
            memory: self.memory.map(|size| size.0),
            processes: self.max_procs.map(NonZeroU32::get),
            time: self.timeout.map(|period| period.0),
        }
        .or(request.limits);
        request.enclave.size = self.enclave_size.unwrap_or(request.enclave.size);
    }
}

/// A parser for a value that need not be UTF-8.
fn bytes<T: Clone + Send + Sync + 'static>(
    parse: fn(&OsStr) -> Result<T, &'static str>,
) -> impl TypedValueParser<Value = T> {
    OsStringValueParser::new().try_map(move |text| parse(&text))
}

#[cfg(test)]
mod tests {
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
        let paths: Vec<_> = options.policy.mounts.0.iter().map(|mount| &mount.path).collect();
        assert_eq!(paths, ["/a", "/b", "/d", "/e"]);
    }
}

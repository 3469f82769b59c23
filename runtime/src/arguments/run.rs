//! The options of `run`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::bundles::ConsentOptions;
use super::parsers;
use super::policy::PolicyOptions;

#[derive(Debug, Args)]
#[command(args_override_self = true)]
pub struct RunOptions {
    /// An ELF program, #! script, .wasm, .wat or .sgxs file, or a bundle, and its arguments
    #[arg(value_name = "PROGRAM", trailing_var_arg = true, required_unless_present = "manifest")]
    pub command: Vec<OsString>,
    /// Read the program and its policy from a manifest; other options add to it
    #[arg(short, long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    /// The isolation backend [default: linux; for an enclave or a signed manifest, sgx]
    #[arg(long, value_enum)]
    pub backend: Option<Backend>,
    /// Call this export of a wasm module with ARGS, and print its results
    #[arg(long, value_name = "NAME")]
    pub invoke: Option<String>,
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

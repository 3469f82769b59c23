//! The options of `keygen` and `vault`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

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

//! The options of `keygen` and `vault`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Debug, Args)]
#[group(required = true, multiple = false)]
pub struct KeyKind {
    /// Generate a key for encrypted mounts, in this new file
    #[arg(long, value_name = "FILE")]
    pub storage: Option<PathBuf>,
    /// Generate a key for signing bundles and SGX enclaves, in this new file
    #[arg(long, value_name = "FILE")]
    pub signing: Option<PathBuf>,
    /// Print the public key of this signing key, for --trust
    #[arg(long, value_name = "KEY")]
    pub public: Option<PathBuf>,
}

#[derive(Debug, Subcommand)]
pub enum VaultAction {
    /// Copy a directory's contents into a vault, creating the vault if needed
    Import {
        /// The vault's key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        directory: PathBuf,
        vault: PathBuf,
    },
    /// Copy a vault's contents into a new or empty directory
    Export {
        /// The vault's key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
        vault: PathBuf,
        directory: PathBuf,
    },
}

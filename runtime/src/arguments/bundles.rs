//! The options of `pack`, and those by which a user consents to what a bundle asks.

use std::path::PathBuf;

use clap::Args;
use clathra_bundle::consent::Consent;
use clathra_bundle::keys;
use clathra_manifest::error::Result;

#[derive(Debug, Args)]
pub struct PackOptions {
    /// The manifest
    pub file: PathBuf,
    /// Where the bundle goes
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Sign the bundle with this key, which `keygen --signing` makes
    #[arg(long, value_name = "KEY")]
    pub key: Option<PathBuf>,
    /// Leave out compiled wasm, which depends on this Clathra and this processor
    #[arg(long)]
    pub no_precompile: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Bundles")]
pub struct ConsentOptions {
    /// Give a bundle the host's files, variables and network that it asks for
    #[arg(long)]
    accept_policy: bool,
    /// Run only a bundle that this public key has signed, and give it what it asks for
    #[arg(long, value_name = "KEY")]
    pub trust: Vec<PathBuf>,
}

impl ConsentOptions {
    pub fn read(&self) -> Result<Consent> {
        let trusted = self.trust.iter().map(|file| keys::public(file)).collect::<Result<_>>()?;
        Ok(Consent { accepts_any_policy: self.accept_policy, trusted })
    }
}

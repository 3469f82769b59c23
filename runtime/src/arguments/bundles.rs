//! The options of `pack`, and the consent options for running a bundle.

use std::path::PathBuf;

use clap::Args;
use clathra_bundle::consent::Consent;
use clathra_bundle::keys;
use clathra_manifest::error::Result;

#[derive(Debug, Args)]
pub struct PackOptions {
    /// The manifest
    pub file: PathBuf,
    /// Write the bundle here
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Sign the bundle with this key, from `keygen --signing`
    #[arg(long, value_name = "KEY")]
    pub key: Option<PathBuf>,
    /// Leave out precompiled wasm, which is specific to this Clathra and this processor
    #[arg(long)]
    pub no_precompile: bool,
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Bundles")]
pub struct ConsentOptions {
    /// Grant a bundle the host files, environment variables and network access that it asks for
    #[arg(long)]
    accept_policy: bool,
    /// Require a bundle signed by this public key, and grant what it asks for
    #[arg(long, value_name = "KEY")]
    pub trust: Vec<PathBuf>,
}

impl ConsentOptions {
    pub fn read(&self) -> Result<Consent> {
        let trusted = self.trust.iter().map(|file| keys::public(file)).collect::<Result<_>>()?;
        Ok(Consent { accepts_any_policy: self.accept_policy, trusted })
    }
}

//! Reads signing keys and public keys from PEM files.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use clathra_keys::{PublicKey, SigningKey};
use clathra_manifest::error::{Error, Result};
use clathra_manifest::text::reason;

const MAX_BYTES: u64 = 64 << 10;

pub fn signing(path: &Path) -> Result<SigningKey> {
    let refuse = |why: &str| Error::new(format!("cannot sign with key {path:?}: {why}"));
    let help = "`clathra keygen --signing FILE` makes one";
    let text = read(path, refuse, help)?;
    SigningKey::from_pem(&text).map_err(|error| refuse(&error.to_string()).help(help))
}

/// The file may hold a whole signing key, or only its public half.
pub fn public(path: &Path) -> Result<PublicKey> {
    let refuse = |why: &str| Error::new(format!("cannot read key {path:?}: {why}"));
    let help = "`clathra keygen --public KEY` prints the public key of a signing key";
    let text = read(path, refuse, help)?;
    let key =
        PublicKey::from_pem(&text).or_else(|| Some(SigningKey::from_pem(&text).ok()?.public()));
    key.ok_or_else(|| refuse("it is neither a signing key nor a public key").help(help))
}

fn read(path: &Path, refuse: impl Fn(&str) -> Error, help: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| {
        refuse(&reason(&error)).maybe_help((error.kind() == ErrorKind::NotFound).then_some(help))
    })?;
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').into())
}

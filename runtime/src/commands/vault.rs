//! `clathra keygen` and `clathra vault`

use std::process::ExitCode;

use crate::arguments::{KeyKind, VaultAction};
use crate::error::{Error, Result};
use crate::vault::{export, import, key};

pub fn keygen(kind: KeyKind) -> Result<ExitCode> {
    let refuse = || Error::new("signing keys are for the SGX backend, which this Clathra lacks");
    key::generate(&kind.storage.ok_or_else(refuse)?).map(|()| ExitCode::SUCCESS)
}

pub fn vault(action: VaultAction) -> Result<ExitCode> {
    match action {
        VaultAction::Import { key, directory, vault } => import(&key, &directory, &vault)?,
        VaultAction::Export { key, vault, directory } => export(&key, &vault, &directory)?,
    }
    Ok(ExitCode::SUCCESS)
}

//! `clathra keygen` and `clathra vault`

use std::process::ExitCode;

use clathra_sgx::signature::SigningKey;

use crate::arguments::{KeyKind, VaultAction};
use crate::error::Result;
use crate::keys;
use crate::vault::{export, import, key};

pub fn keygen(kind: KeyKind) -> Result<ExitCode> {
    if let Some(file) = kind.storage {
        key::generate(&file)?;
    }
    if let Some(file) = kind.signing {
        key::store(&file, &SigningKey::generate().to_pem())?;
    }
    if let Some(file) = kind.public {
        super::print(&[keys::public(&file)?.to_pem().trim_end().into()])?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn vault(action: VaultAction) -> Result<ExitCode> {
    match action {
        VaultAction::Import { key, directory, vault } => import(&key, &directory, &vault)?,
        VaultAction::Export { key, vault, directory } => export(&key, &vault, &directory)?,
    }
    Ok(ExitCode::SUCCESS)
}

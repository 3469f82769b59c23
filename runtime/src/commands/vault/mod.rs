//! `clathra keygen` and `clathra vault`

mod export;
mod import;
mod omissions;
mod store_file;

use std::process::ExitCode;

use clathra_bundle::{SigningKey, keys};
use clathra_manifest::error::Result;
use clathra_manifest::output::print;
use clathra_manifest::vault::key;

use self::export::export;
use self::import::import;
use crate::arguments::{KeyKind, VaultAction};

pub fn keygen(kind: KeyKind) -> Result<ExitCode> {
    if let Some(file) = kind.storage {
        key::generate(&file)?;
    }
    if let Some(file) = kind.signing {
        key::store(&file, &SigningKey::generate().to_pem())?;
    }
    if let Some(file) = kind.public {
        print(&[keys::public(&file)?.to_pem().trim_end().into()])?;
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

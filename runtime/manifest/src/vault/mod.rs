//! Vaults on the host: their keys, the creation of a store, and the errors of opening one.

pub mod key;

use std::fs::{self};
use std::io::ErrorKind;
use std::path::Path;

use libos_base::abi::Errno;
use libos_base::policy::{Policy, Source};
use libos_base::protected::vault::{STORE_NAME, WRONG_KEY};
use libos_base::protected::{UNKNOWN_VERSION, vault};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use crate::error::{Error, Result};
use crate::files::{sync_parent, write_new};
use crate::paths::{as_path, sorted_names};
use crate::request::{MountKind, Request};
use crate::text::{errno_reason, reason};
use crate::values::KeyRequest;

/// Gives a store to each vault of `policy` that is still an empty directory.
pub fn prepare(policy: &Policy) -> Result<()> {
    policy.mounts.iter().try_for_each(|mount| match &mount.source {
        Source::Encrypted { store, .. } => ensure_store(as_path(store)),
        _ => Ok(()),
    })
}

/// Refuses a key that only an enclave can have.
pub fn check_without_enclave(request: &Request) -> Result<()> {
    request.mounts.iter().try_for_each(|mount| match &mount.kind {
        MountKind::Encrypted { key, .. } if !matches!(key, KeyRequest::File(_)) => {
            Err(Error::new(format!("mount {:?}: only an SGX enclave has key {key}", mount.path))
                .at(mount.location.clone())
                .help("`clathra sign` the manifest, or use `file:PATH`"))
        }
        _ => Ok(()),
    })
}

/// Why the vault that holds `store` did not open.
pub fn cannot_open(store: &Path, error: Errno) -> Error {
    match error {
        WRONG_KEY => refuse(store, "wrong key"),
        Errno::BUSY => refuse(store, "another sandbox or command is using it"),
        UNKNOWN_VERSION => refuse(store, "its format needs a newer Clathra"),
        Errno::IO => refuse(store, "it fails the integrity check (input/output error)").help(
            "its store has been modified or truncated; `clathra vault export` saves what it can",
        ),
        _ => refuse(store, &errno_reason(error)),
    }
}

pub fn refuse(store: &Path, why: &str) -> Error {
    Error::new(format!("cannot open vault {:?}: {why}", store.parent().unwrap_or(store)))
}

/// Makes a blank store, unless there is one. It appears whole or not at all.
pub fn ensure_store(store: &Path) -> Result<()> {
    let directory = store.parent().unwrap_or(store);
    let failed = |error| refuse(store, &reason(&error));
    let names = sorted_names(directory).map_err(failed)?;
    if names.iter().any(|name| name == STORE_NAME) {
        let is_file = fs::symlink_metadata(store).map_err(failed)?.is_file();
        return if is_file { Ok(()) } else { Err(refuse(store, "its store is not a file")) };
    }
    let is_temporary =
        |name: &str| name.strip_prefix(STORE_NAME).is_some_and(|it| it.starts_with(".new-"));
    if !names.iter().all(|name| name == "lost+found" || name.to_str().is_some_and(is_temporary)) {
        return Err(refuse(store, "the directory is neither a vault nor empty")
            .help("`clathra vault import` copies plain files into a vault"));
    }

    let suffix = hex::encode(key::random::<8>());
    let temporary = store.with_extension(format!("new-{suffix}"));
    let linked = write_new(&temporary, &vault::blank()).and_then(|()| {
        // Some file systems have only the one, and some only the other.
        renameat_with(CWD, &temporary, CWD, store, RenameFlags::NOREPLACE)
            .or_else(|_| fs::hard_link(&temporary, store))
    });
    let _ = fs::remove_file(&temporary);
    match linked {
        // Another process has been quicker.
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        linked => linked.and_then(|()| sync_parent(store)).map_err(failed),
    }
}

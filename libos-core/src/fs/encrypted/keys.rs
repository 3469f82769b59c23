//! Vault keys that the host never has: the processor's sealing keys, and those that a guest
//! provides.

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::abi::{Errno, Result};
use crate::fs::{Dentry, Mount};
use crate::pal::{Attestation, HostRoot, machine};
use crate::policy::Seal;
use crate::process::Task;
use crate::protected::vault::{Edition, Key, Keyring, WRONG_KEY};
use crate::sync::Mutex;

/// The processor's keys for the mount at one path, so that the host cannot swap two vaults.
pub struct SealedKeys<'a> {
    processor: &'static dyn Attestation,
    seal: Seal,
    path: &'a [u8],
}

impl<'a> SealedKeys<'a> {
    pub fn new(seal: Seal, path: &'a [u8]) -> Result<Self> {
        Ok(Self { processor: machine().attestation().ok_or(Errno::NOKEY)?, seal, path })
    }
}

impl Keyring for SealedKeys<'_> {
    fn edition(&self) -> Edition {
        self.processor.edition()
    }

    fn key(&self, edition: &Edition) -> Result<Key> {
        let secret = self.processor.sealing_key(self.seal, edition).ok_or(WRONG_KEY)?;
        Ok(Key::derive(&secret, self.path))
    }
}

/// The keys that guests are to write to `/dev/attestation/keys`, which knows them by number.
#[derive(Default)]
pub struct Provisions(Mutex<Vec<Provision>>);

struct Provision {
    name: String,
    /// Empty until it has opened a vault.
    secret: Vec<u8>,
    waiting: Vec<Waiting>,
}

/// A vault that is to be attached once it has its key.
pub struct Waiting {
    pub store: HostRoot,
    pub mount: Arc<Mount>,
    pub directory: Arc<Dentry>,
    pub name: Vec<u8>,
}

impl Provisions {
    pub fn expect(&self, name: &str, vault: Waiting) {
        let mut all = self.0.lock();
        match all.iter_mut().find(|provision| provision.name == name) {
            Some(provision) => provision.waiting.push(vault),
            None => all.push(Provision {
                name: name.into(),
                secret: Vec::new(),
                waiting: [vault].into(),
            }),
        }
    }

    pub fn names(&self) -> Vec<Vec<u8>> {
        self.0.lock().iter().map(|provision| provision.name.clone().into()).collect()
    }

    pub fn secret(&self, number: u32) -> Result<Vec<u8>> {
        Ok(self.0.lock().get(number as usize).ok_or(Errno::NOENT)?.secret.clone())
    }

    /// Attaches the vaults that wait for this key: a storage key, or 16 bytes as Gramine takes.
    pub fn provide(&self, task: &Task, number: u32, secret: &[u8]) -> Result {
        let key = match secret.try_into() {
            Ok(bytes) => Key(bytes),
            Err(_) => Key::derive(secret.try_into().map_err(|_| Errno::INVAL)?, b""),
        };
        let mut all = self.0.lock();
        let provision = all.get_mut(number as usize).ok_or(Errno::NOENT)?;
        if !provision.secret.is_empty() && provision.secret != secret {
            return Err(Errno::BUSY);
        }
        while let Some(Waiting { store, mount, directory, name }) = provision.waiting.last() {
            let top = task.kernel.vaults.mount(task, store, &key)?;
            let attached = directory.attach(&task.kernel, name, mount.clone(), top);
            task.kernel.mounts.lock().push(attached);
            provision.waiting.pop();
            provision.secret = secret.into();
        }
        Ok(())
    }
}

//! The secret that opens a store.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::abi::Result;
use crate::protected::sha256;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub [u8; 32]);

/// Tells the keys of a [`Keyring`] apart. It is stored in the clear.
pub type Edition = [u8; 32];

/// Keys that follow one another. A store opens with that of its last commit, and takes the latest.
pub trait Keyring {
    /// The latest.
    fn edition(&self) -> Edition;

    fn key(&self, edition: &Edition) -> Result<Key>;
}

impl Keyring for Key {
    fn edition(&self) -> Edition {
        Edition::default()
    }

    fn key(&self, _: &Edition) -> Result<Key> {
        Ok(self.clone())
    }
}

impl Key {
    /// A key for one `context`, from a shorter secret.
    pub fn derive(secret: &[u8; 16], context: &[u8]) -> Self {
        Self(sha256(&[&1u32.to_be_bytes(), secret, b"clathra vault key", context]))
    }

    /// The key of the one head that has this `salt`, by the one-step function of NIST SP 800-56C.
    pub(super) fn for_head(&self, salt: &[u8; 32]) -> [u8; 32] {
        sha256(&[&1u32.to_be_bytes(), &self.0, b"clathra vault head", salt])
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

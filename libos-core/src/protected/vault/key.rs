//! The secret that opens a store.

use core::fmt;

use serde::{Deserialize, Serialize};

use crate::protected::sha256;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(pub [u8; 32]);

impl Key {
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

//! The stored formats that keep files safe from the host.
//!
//! Nothing here uses the PAL, so tools that have no kernel read and write them with the same code.
//! What storage returns is copied in, checked, and only then used. Whatever fails a check is `EIO`.
//!
//! The ciphers must leave the AVX registers alone, since those hold the guest's values while the
//! kernel runs.

pub mod bundle;
pub mod index;
pub mod vault;

use sha2::{Digest as _, Sha256};

use crate::abi::{Errno, Result};

/// The unit of hashing and of encryption.
pub const BLOCK_SIZE: usize = 4096;
const BLOCK: u64 = BLOCK_SIZE as u64;

/// The stored data has a format of a later release.
pub const UNKNOWN_VERSION: Errno = Errno::PROTONOSUPPORT;

/// A SHA-256 hash.
pub type Digest = [u8; 32];

/// A file of the host's.
pub trait ReadAt {
    /// Fills `into`. A file that ends too soon is `EIO`.
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result;
}

impl ReadAt for [u8] {
    fn read_exact_at(&self, into: &mut [u8], offset: u64) -> Result {
        let bytes = self.get(offset as usize..).and_then(|rest| rest.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).ok_or(Errno::IO)
    }
}

fn sha256(parts: &[&[u8]]) -> Digest {
    parts.iter().fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

fn verify(condition: bool) -> Result {
    if condition { Ok(()) } else { Err(Errno::IO) }
}

/// Whether `name` could be in a directory.
pub fn is_name(name: &[u8]) -> bool {
    (1..=crate::abi::fs::NAME_MAX).contains(&name.len())
        && !matches!(name, b"." | b"..")
        && !name.iter().any(|byte| b"/\0".contains(byte))
}

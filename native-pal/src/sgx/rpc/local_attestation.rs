//! Mutual local attestation with a key exchange, which is the job of `sgx_dh` in Intel's SDK.
//!
//! Each end makes a fresh X25519 key, and has the processor report both public keys, and its own
//! role, to the other. Only an enclave with the same `MRENCLAVE`, `MRSIGNER`, attributes, product
//! ID and SVN can pass.

use alloc::vec::Vec;

use sgx_isa::{Report, Targetinfo};
use sha2::{Digest, Sha256};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

use crate::sgx::boot::enclave;
use crate::sgx::entry::abort;
use crate::sgx::instructions;

/// How the data of a handshake's report ends. No guest can have such a report made.
pub const HANDSHAKE_MARK: &[u8; 32] = b"clathra: for its own enclaves   ";

fn attestation_failed() -> ! {
    abort(format_args!("another enclave of the sandbox has failed to attest itself"))
}

/// Returns the keys for sending and for receiving. `exchange` sends a message, and returns the
/// other end's, or `None` if that has gone.
pub fn agree(is_root: bool, exchange: impl Fn(&[u8]) -> Option<Vec<u8>>) -> Option<[[u8; 16]; 2]> {
    let mut secret = [0; 32];
    instructions::random(&mut secret);
    // This function, unlike the crate's types, keeps to the registers that the kernel saves.
    let mine = x25519(secret, X25519_BASEPOINT_BYTES);
    let Ok(theirs) = <[u8; 32]>::try_from(exchange(&mine)?) else { attestation_failed() };

    let publics = if is_root { [mine, theirs] } else { [theirs, mine] }.concat();
    let claim = |by_root: bool| -> [u8; 64] {
        let hash = Sha256::new_with_prefix("clathra link").chain_update([u8::from(by_root)]);
        let mut data = [0; 64];
        data[..32].copy_from_slice(&hash.chain_update(&publics).finalize());
        data[32..].copy_from_slice(HANDSHAKE_MARK);
        data
    };
    let own = &enclave().identity;
    let report = instructions::report(&Targetinfo::from(own.clone()), &claim(is_root));
    let Some(other) = Report::try_copy_from(&exchange(report.as_ref())?) else {
        attestation_failed()
    };
    let identity =
        |it: &Report| (it.mrenclave, it.mrsigner, it.attributes, it.isvsvn, it.isvprodid);
    if !instructions::verify_report(&other)
        || identity(&other) != identity(own)
        || other.reportdata != claim(!is_root)
    {
        attestation_failed();
    }

    let shared = x25519(secret, theirs);
    let key = |by_root| {
        let hash = Sha256::new_with_prefix(shared).chain_update(claim(by_root)).finalize();
        core::array::from_fn(|index| hash[index])
    };
    Some([key(is_root), key(!is_root)])
}

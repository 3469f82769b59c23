//! The SIGSTRUCT, by which a signer vouches for a measurement and says how it may be run.

use chrono::{Datelike, NaiveDate};
use clathra_keys::{SigningKey, debug_key};
use clathra_protocol::enclave::XFRM;
use sgx_isa::{AttributesFlags, Miscselect, Sigstruct};
use sgxs::crypto::SgxHashOps;
use sgxs::sigstruct::{EnclaveHash, Signer};
use sha2::{Digest, Sha256};

/// x87 and SSE, which every enclave has.
const LEGACY_XFRM: u64 = 3;

/// What a signer says of an enclave, beside its measurement.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Whether the host may read and write the enclave's memory.
    pub debug: bool,
    pub product_id: u16,
    pub svn: u16,
    pub date: NaiveDate,
}

/// The host may choose only which of [`XFRM`]'s extensions the enclave has, and `EXINFO`.
///
/// # Panics
/// If `key` is [`debug_key`] and the enclave is not for debugging.
pub fn sign(hash: [u8; 32], identity: &Identity, key: &SigningKey) -> Sigstruct {
    let Identity { debug, product_id, svn, date } = *identity;
    assert!(debug || !key.is_public(), "the debug key signs only debug enclaves");
    let mut flags = AttributesFlags::MODE64BIT;
    flags.set(AttributesFlags::DEBUG, debug);
    let mut signer = Signer::new(EnclaveHash::new(hash));
    signer
        .attributes_flags(flags, !0)
        .attributes_xfrm(LEGACY_XFRM, !XFRM | LEGACY_XFRM)
        .miscselect(Miscselect::empty(), !Miscselect::EXINFO.bits())
        .isvprodid(product_id)
        .isvsvn(svn)
        .date(date.year().clamp(0, 9999) as u16, date.month() as u8, date.day() as u8);
    signer.sign::<_, Hasher>(key).expect("the key is sound")
}

/// The SIGSTRUCT of a debug enclave that nobody vouches for.
pub fn unsigned(hash: [u8; 32]) -> Sigstruct {
    let identity = Identity { debug: true, product_id: 0, svn: 0, date: NaiveDate::default() };
    sign(hash, &identity, &debug_key())
}

/// The name by which reports know the signer.
pub fn mrsigner(sigstruct: &Sigstruct) -> [u8; 32] {
    Sha256::digest(sigstruct.modulus).into()
}

struct Hasher(Sha256);

impl SgxHashOps for Hasher {
    fn new() -> Self {
        Self(Sha256::new())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finish(self) -> [u8; 32] {
        self.0.finalize().into()
    }
}

#[cfg(test)]
mod tests {
    use rsa::BigUint;

    use super::*;

    #[test]
    fn the_signature_covers_the_measurement() {
        let verify = |sigstruct: &_| sgxs::sigstruct::verify::<_, Hasher>(sigstruct, &debug_key());
        let mut sigstruct = unsigned([7; 32]);
        assert!(verify(&sigstruct).is_ok());
        sigstruct.enclavehash[0] ^= 1;
        assert!(verify(&sigstruct).is_err());
    }

    #[test]
    fn the_quotients_are_those_of_the_manual() {
        let Sigstruct { signature, modulus, q1, q2, .. } = unsigned([7; 32]);
        let [s, n, q1, q2] = [signature, modulus, q1, q2].map(|it| BigUint::from_bytes_le(&it));
        assert_eq!(q1, &s * &s / &n);
        assert_eq!(q2, (&s * &s * &s - q1 * &s * &n) / n);
    }

    #[test]
    fn the_host_chooses_only_extensions_and_exinfo() {
        let sigstruct = unsigned([7; 32]);
        assert_eq!(sigstruct.attributes.flags, AttributesFlags::MODE64BIT | AttributesFlags::DEBUG);
        assert_eq!((sigstruct.attributes.xfrm, sigstruct.attributemask), (3, [!0, !0xe4]));
        assert_eq!((sigstruct.miscmask, sigstruct.date), (!1, 0x1970_0101));
    }

    #[test]
    #[should_panic = "only debug enclaves"]
    fn the_debug_key_signs_nothing_else() {
        let identity = Identity { debug: false, product_id: 0, svn: 0, date: NaiveDate::default() };
        sign([7; 32], &identity, &debug_key());
    }
}

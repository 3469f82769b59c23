//! Detached signatures by an enclave signer's key, on things that are not enclaves.
//!
//! What is signed is the hash of a context, a NUL and a digest. A SIGSTRUCT's signed bytes start
//! with 6, which no context does, so neither kind of signature can pass for the other.

use rsa::pkcs8::{DecodePublicKey, EncodePublicKey, LineEnding};
use rsa::rand_core::OsRng;
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, Pkcs1v15Sign, RsaPublicKey};
use sha2::{Digest, Sha256};

use super::key::{BITS, EXPONENT, SigningKey, debug_key};

const BYTES: usize = BITS / 8;

/// The public half of a [`SigningKey`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey(RsaPublicKey);

impl SigningKey {
    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.to_public_key())
    }

    /// The modulus and then the signature, both big-endian. It is the same each time.
    pub fn sign_digest(&self, context: &str, digest: &[u8; 32]) -> Vec<u8> {
        let scheme = Pkcs1v15Sign::new::<Sha256>();
        let signature = self.0.sign_with_rng(&mut OsRng, scheme, &hash(context, digest));
        [self.0.n().to_bytes_be(), signature.expect("the key is sound")].concat()
    }
}

impl PublicKey {
    /// `None` unless the text is the public half of a key that could sign.
    pub fn from_pem(text: &str) -> Option<Self> {
        Self::checked(RsaPublicKey::from_public_key_pem(text.trim()).ok()?)
    }

    pub fn to_pem(&self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect("a key can be encoded")
    }

    /// The key in what [`SigningKey::sign_digest`] gave, if that is valid for this context and
    /// digest.
    pub fn signer_of(signed: &[u8], context: &str, digest: &[u8; 32]) -> Option<Self> {
        let (modulus, signature) = signed.split_at_checked(BYTES)?;
        let key = RsaPublicKey::new(BigUint::from_bytes_be(modulus), EXPONENT.into()).ok()?;
        key.verify(Pkcs1v15Sign::new::<Sha256>(), &hash(context, digest), signature).ok()?;
        Self::checked(key)
    }

    /// The same as the `MRSIGNER` of the enclaves that it signs.
    pub fn fingerprint(&self) -> [u8; 32] {
        Sha256::digest(self.0.n().to_bytes_le()).into()
    }

    fn checked(key: RsaPublicKey) -> Option<Self> {
        let is_fit = key.n().bits() == BITS && *key.e() == EXPONENT.into();
        (is_fit && key.n() != debug_key().0.n()).then_some(Self(key))
    }
}

fn hash(context: &str, digest: &[u8; 32]) -> [u8; 32] {
    Sha256::new_with_prefix(context).chain_update([0]).chain_update(digest).finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_context_and_its_digest() {
        let key = SigningKey::generate();
        let signed = key.sign_digest("one", &[7; 32]);
        assert_eq!(PublicKey::signer_of(&signed, "one", &[7; 32]), Some(key.public()));
        assert_eq!(PublicKey::signer_of(&signed, "other", &[7; 32]), None);
        assert_eq!(PublicKey::signer_of(&signed, "one", &[8; 32]), None);
        assert_eq!(PublicKey::signer_of(&signed[..500], "one", &[7; 32]), None);
    }

    #[test]
    fn the_key_that_everybody_has_signs_nothing() {
        let signed = debug_key().sign_digest("one", &[7; 32]);
        assert_eq!(PublicKey::signer_of(&signed, "one", &[7; 32]), None);
        assert_eq!(PublicKey::from_pem(&debug_key().public().to_pem()), None);
    }
}

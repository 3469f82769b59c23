//! The RSA operations that signing a SIGSTRUCT takes.

use rsa::rand_core::OsRng;
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, Pkcs1v15Sign};
use sgxs::crypto::SgxRsaOps;
use sha2::Sha256;

use crate::SigningKey;

/// Numbers here are little-endian, as in a SIGSTRUCT.
impl SgxRsaOps for SigningKey {
    type Error = rsa::Error;

    fn len(&self) -> usize {
        self.0.n().bits()
    }

    fn sign_sha256_pkcs1v1_5_with_q1_q2<H: AsRef<[u8]>>(
        &self,
        hash: H,
    ) -> rsa::Result<(Vec<u8>, Vec<u8>, Vec<u8>)> {
        let scheme = Pkcs1v15Sign::new::<Sha256>();
        let s = BigUint::from_bytes_be(&self.0.sign_with_rng(&mut OsRng, scheme, hash.as_ref())?);
        let (n, square) = (self.0.n(), &s * &s);
        let (q1, q2) = (&square / n, &square % n * &s / n);
        Ok((s.to_bytes_le(), q1.to_bytes_le(), q2.to_bytes_le()))
    }

    fn verify_sha256_pkcs1v1_5<S: AsRef<[u8]>, H: AsRef<[u8]>>(
        &self,
        signature: S,
        hash: H,
    ) -> rsa::Result<()> {
        let signature: Vec<u8> = signature.as_ref().iter().rev().copied().collect();
        self.0.to_public_key().verify(Pkcs1v15Sign::new::<Sha256>(), hash.as_ref(), &signature)
    }

    fn e(&self) -> Vec<u8> {
        self.0.e().to_bytes_le()
    }

    fn n(&self) -> Vec<u8> {
        self.0.n().to_bytes_le()
    }
}

//! Keys that sign enclaves: RSA with 3,072 bits and a public exponent of 3, as the processor requires.

use rsa::pkcs1::DecodeRsaPrivateKey;
use rsa::pkcs8::{DecodePrivateKey, EncodePrivateKey, LineEnding};
use rsa::rand_core::OsRng;
use rsa::traits::PublicKeyParts;
use rsa::{BigUint, RsaPrivateKey};

pub(crate) const BITS: usize = 3072;
pub(crate) const EXPONENT: u8 = 3;

/// The factors of [`debug_key`]. They are public on purpose.
const DEBUG_PRIMES: [&str; 2] = [
    "ef869b55cc7ef8c9dc8fd3247a2aebfaf996801d2795b6d8e5ddf88cab3a7bcd\
     0809c1ca4cbbc3d0eb75b8b025472d0f8e07c67553f1ee54738dd8c26f343c2f\
     fbdae95b668561926c6eafb4e5aebf5b6390c05aacb6ce3792baef17427b3cb7\
     e13a6341dcad7bbe908a6f8706c0d27100c2e7165ff8f0bcc2af7f5d2ba4eecb\
     1d3c39df16a827ab2a21bd4980f6a20cac6693ad27e94c22923d586da2af00f3\
     daab53ebdcbff7b147d837f2212233a53ba89079197e93405655a6cd06a1df2b",
    "ec38c65b96a387c10308797d4c12d0800ba90376638d3ffc0adb514dee4cba7d\
     3d121968685e6974f884ffd591115e8f2c2817a7d0144ebe16a3ad247e0a6c20\
     c88c4429677e71c1d541fd0f98326a4187e9ada20597e9ca5d767dd3d144ab51\
     3f1f05270f60ff40f4010e986894fca24d01d675d8dfe412043c7f26c5de81de\
     7c278044cabef7a921c93794b14fa1536332e69739acbf7eec0a45a5586a87fb\
     30225988d828207af92c470586eb92f885ee9a15f4f219a2e4e17f0ee938851b",
];

/// Why some text is not a [`SigningKey`].
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    #[error("it is not an RSA private key in PEM form")]
    Malformed,
    #[error("it is protected by a passphrase")]
    Encrypted,
    #[error("it has {0} bits, and SGX needs {BITS}")]
    Size(usize),
    #[error("its public exponent is not {EXPONENT}, which SGX needs")]
    Exponent,
    #[error("it is the key of unsigned debug enclaves, which everybody has")]
    Public,
}

pub struct SigningKey(pub(crate) RsaPrivateKey);

/// The key of enclaves that nobody has signed. Everybody has it, so it signs only debug enclaves.
pub fn debug_key() -> SigningKey {
    let [p, q] = debug_primes();
    SigningKey(RsaPrivateKey::from_p_q(p, q, EXPONENT.into()).expect("the primes make a key"))
}

fn debug_primes() -> [BigUint; 2] {
    DEBUG_PRIMES.map(|digits| BigUint::parse_bytes(digits.as_bytes(), 16).expect("it is a number"))
}

impl SigningKey {
    pub fn generate() -> Self {
        let key = RsaPrivateKey::new_with_exp(&mut OsRng, BITS, &EXPONENT.into());
        Self(key.expect("there are keys of this size"))
    }

    /// Reads PKCS #8, as OpenSSL 3 writes it, or PKCS #1, as Gramine and older versions do.
    pub fn from_pem(text: &str) -> Result<Self, KeyError> {
        if text.contains("ENCRYPTED") {
            return Err(KeyError::Encrypted);
        }
        let text = text.trim();
        let key =
            RsaPrivateKey::from_pkcs8_pem(text).or_else(|_| RsaPrivateKey::from_pkcs1_pem(text));
        match Self(key.map_err(|_| KeyError::Malformed)?) {
            key if key.0.n().bits() != BITS => Err(KeyError::Size(key.0.n().bits())),
            key if *key.0.e() != EXPONENT.into() => Err(KeyError::Exponent),
            key if key.is_public() => Err(KeyError::Public),
            key => Ok(key),
        }
    }

    pub fn to_pem(&self) -> String {
        self.0.to_pkcs8_pem(LineEnding::LF).expect("a key can be encoded").to_string()
    }

    /// Whether it is the [`debug_key`].
    pub fn is_public(&self) -> bool {
        let [p, q] = debug_primes();
        *self.0.n() == p * q
    }
}

#[cfg(test)]
mod tests {
    use rsa::pkcs1::EncodeRsaPrivateKey;

    use super::*;

    fn refusal(key: RsaPrivateKey) -> Option<KeyError> {
        SigningKey::from_pem(&SigningKey(key).to_pem()).err()
    }

    #[test]
    fn a_new_key_is_read_back_in_either_form() {
        let key = SigningKey::generate();
        for text in [key.to_pem(), key.0.to_pkcs1_pem(LineEnding::CRLF).unwrap().to_string()] {
            assert_eq!(SigningKey::from_pem(&text).unwrap().0.n(), key.0.n());
        }
    }

    #[test]
    fn keys_that_will_not_do_are_refused() {
        let [p, q] = debug_primes();
        let usual = RsaPrivateKey::from_p_q(p, q, 65537u32.into()).unwrap();
        assert_eq!(refusal(usual), Some(KeyError::Exponent));
        assert_eq!(
            refusal(RsaPrivateKey::new(&mut OsRng, 512).unwrap()),
            Some(KeyError::Size(512))
        );
        assert_eq!(refusal(debug_key().0), Some(KeyError::Public));
        assert_eq!(SigningKey::from_pem("key").err(), Some(KeyError::Malformed));
    }
}

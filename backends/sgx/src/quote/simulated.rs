//! The simulator's quoting enclave. Its quotes have the layout of DCAP version 3, but its key is
//! public and has no certificate, so anybody can make one.

use std::io;

use ring::rand::SystemRandom;
use ring::signature::{
    ECDSA_P256_SHA256_FIXED, ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, UnparsedPublicKey,
};
use sgx_isa::{Attributes, AttributesFlags, Report, Targetinfo};
use sha2::{Digest, Sha256};

use crate::machine::{SIMULATED_CPUSVN, simulated_report_is_valid};

/// Stands where a real quote names Intel.
pub const VENDOR: [u8; 16] = *b"SIMULATED QUOTE ";
const MEASUREMENT: [u8; 32] = *b"the simulator's quoting enclave ";

const VERSION: u16 = 3;
const ECDSA_P256: u16 = 2;
const CERTIFICATE_CHAIN: u16 = 5;

/// The header and the report's body.
const SIGNED_LENGTH: usize = 48 + Report::TRUNCATED_SIZE;

/// The private key is 1, so the public one is the generator of P-256, here in the form of SEC 1.
const PUBLIC_KEY: &[u8; 65] = b"\x04\
    \x6b\x17\xd1\xf2\xe1\x2c\x42\x47\xf8\xbc\xe6\xe5\x63\xa4\x40\xf2\
    \x77\x03\x7d\x81\x2d\xeb\x33\xa0\xf4\xa1\x39\x45\xd8\x98\xc2\x96\
    \x4f\xe3\x42\xe2\xfe\x1a\x7f\x9b\x8e\xe7\xeb\x4a\x7c\x0f\x9e\x16\
    \x2b\xce\x33\x57\x6b\x31\x5e\xce\xcb\xb6\x40\x68\x37\xbf\x51\xf5";

pub fn target() -> Targetinfo {
    let attributes =
        Attributes { flags: AttributesFlags::INIT | AttributesFlags::MODE64BIT, xfrm: 3 };
    Targetinfo { measurement: MEASUREMENT, attributes, ..Targetinfo::default() }
}

pub fn quote(report: &Report) -> io::Result<Vec<u8>> {
    if !simulated_report_is_valid(report, &target()) {
        return Err(rustix::io::Errno::BADMSG.into());
    }
    Ok(assemble(report))
}

pub(super) fn assemble(report: &Report) -> Vec<u8> {
    let header =
        [&VERSION.to_le_bytes()[..], &ECDSA_P256.to_le_bytes(), &[0; 8], &VENDOR, &[0; 20]];
    let signed = [&header.concat()[..], report.mac_data()].concat();
    let own = own_report();
    let evidence = [
        &sign(&signed)[..],
        &PUBLIC_KEY[1..],
        own.mac_data(),
        &sign(own.mac_data()),
        // No authentication data, and a chain of no certificates.
        &0u16.to_le_bytes(),
        &CERTIFICATE_CHAIN.to_le_bytes(),
        &0u32.to_le_bytes(),
    ]
    .concat();
    [&signed[..], &(evidence.len() as u32).to_le_bytes(), &evidence].concat()
}

/// Whether `signature` is this enclave's, of the start of `quote`.
pub fn has_signed(quote: &[u8], signature: &[u8]) -> bool {
    let key = UnparsedPublicKey::new(&ECDSA_P256_SHA256_FIXED, PUBLIC_KEY);
    quote.get(..SIGNED_LENGTH).is_some_and(|signed| key.verify(signed, signature).is_ok())
}

/// It vouches for the key, as a real quoting enclave's does.
fn own_report() -> Report {
    let Targetinfo { measurement: mrenclave, attributes, .. } = target();
    let mut report =
        Report { cpusvn: SIMULATED_CPUSVN, mrenclave, attributes, ..Report::default() };
    report.reportdata[..32].copy_from_slice(&Sha256::digest(&PUBLIC_KEY[1..]));
    report
}

fn sign(message: &[u8]) -> Vec<u8> {
    let (random, mut one) = (SystemRandom::new(), [0; 32]);
    one[31] = 1;
    let scheme = &ECDSA_P256_SHA256_FIXED_SIGNING;
    let key = EcdsaKeyPair::from_private_key_and_public_key(scheme, &one, PUBLIC_KEY, &random);
    let signature = key.expect("the keys are a pair").sign(&random, message);
    signature.expect("the host has randomness").as_ref().to_vec()
}

//! Checks that a quote is genuine. Whether its enclave and platform will do is the caller's to judge.

use dcap_qvl::QuoteCollateralV3;
use dcap_qvl::quote::Quote;
use dcap_qvl::verify::QuoteVerifier;
use sgx_isa::AttributesFlags;

use super::simulated;

/// What a quote says of an enclave.
#[derive(Debug)]
pub struct Claims {
    pub mrenclave: [u8; 32],
    pub mrsigner: [u8; 32],
    pub product_id: u16,
    pub svn: u16,
    pub debug: bool,
    pub report_data: [u8; 64],
    pub platform: Platform,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Platform {
    /// Nothing vouches for the claims.
    Simulated,
    /// With Intel's name for the state of its patches, and the advisories that apply to it.
    Hardware { status: String, advisories: Vec<String> },
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is not a DCAP quote of an SGX enclave")]
    Malformed,
    #[error("it names hardware, which cannot be checked without collateral")]
    NoCollateral,
    #[error("its collateral cannot be read: {0}")]
    BadCollateral(String),
    #[error("it fails verification: {0}")]
    Unverified(String),
}

/// `collateral` is JSON, as `dcap-qvl` has it, and `time` counts seconds from 1970.
pub fn verify(bytes: &[u8], collateral: Option<&[u8]>, time: u64) -> Result<Claims, Refusal> {
    let quote = Quote::parse(bytes).map_err(|_| Refusal::Malformed)?;
    let report = quote.report.as_sgx().ok_or(Refusal::Malformed)?;
    let platform = if quote.header.qe_vendor_id == simulated::VENDOR {
        if !simulated::has_signed(bytes, &quote.auth_data.into_v3().ecdsa_signature) {
            return Err(Refusal::Unverified("its signature is wrong".into()));
        }
        Platform::Simulated
    } else {
        verify_hardware(bytes, collateral.ok_or(Refusal::NoCollateral)?, time)?
    };
    Ok(Claims {
        mrenclave: report.mr_enclave,
        mrsigner: report.mr_signer,
        product_id: report.isv_prod_id,
        svn: report.isv_svn,
        debug: u64::from(report.attributes[0]) & AttributesFlags::DEBUG.bits() != 0,
        report_data: report.report_data,
        platform,
    })
}

fn verify_hardware(quote: &[u8], collateral: &[u8], time: u64) -> Result<Platform, Refusal> {
    let collateral: QuoteCollateralV3 = serde_json::from_slice(collateral)
        .map_err(|error| Refusal::BadCollateral(error.to_string()))?;
    let verified = QuoteVerifier::new_prod().allow_debug(true).verify(quote, &collateral, time);
    let verified = verified.map_err(|error| Refusal::Unverified(format!("{error:#}")))?;
    Ok(Platform::Hardware { status: verified.status, advisories: verified.advisory_ids })
}

#[cfg(test)]
mod tests {
    use sgx_isa::Report;

    use super::*;
    use crate::machine::{Machine, SIMULATED_CPUSVN};

    fn report() -> Report {
        Report { cpusvn: SIMULATED_CPUSVN, mrenclave: [1; 32], isvsvn: 7, ..Report::default() }
    }

    #[test]
    fn a_simulated_quote_is_known_for_one() {
        let claims = verify(&simulated::assemble(&report()), None, 0).unwrap();
        assert_eq!(
            (claims.platform, claims.mrenclave, claims.svn),
            (Platform::Simulated, [1; 32], 7)
        );
    }

    #[test]
    fn no_signed_byte_of_a_simulated_quote_can_change() {
        let quote = simulated::assemble(&report());
        for at in 0..48 + Report::TRUNCATED_SIZE {
            let mut changed = quote.clone();
            changed[at] ^= 1;
            assert!(verify(&changed, None, 0).is_err() && verify(&quote[..at], None, 0).is_err());
        }
    }

    #[test]
    fn only_a_report_for_the_quoting_enclave_is_quoted() {
        assert!(crate::quote::quote(Machine::Simulated, report().as_ref()).is_err());
        assert!(crate::quote::quote(Machine::Simulated, b"short").is_err());
    }
}

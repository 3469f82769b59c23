//! Attestation and sealing: proof of what runs on a trusted processor, and keys that only that code
//! can have. On SGX these are `EREPORT`, quotes and `EGETKEY`.

use alloc::vec::Vec;

use crate::abi::Result;
use crate::policy::Seal;
use crate::protected::vault::Edition;

/// Names whoever is to check a report.
pub type Target = [u8; 512];

/// What a guest has the processor put in a report.
pub type ReportData = [u8; 64];

pub trait Attestation {
    /// The kind of its quotes, as `/dev/attestation/attestation_type` gives it.
    fn scheme(&self) -> &'static str;

    fn own_target(&self) -> Target;

    /// Evidence that only `target`, on the same processor, can check.
    fn report(&self, target: &Target, data: &ReportData) -> Result<Vec<u8>>;

    /// Evidence that anybody can check.
    fn quote(&self, data: &ReportData) -> Result<Vec<u8>>;

    /// The security versions of the processor and of this sandbox.
    fn edition(&self) -> Edition;

    /// The key of this edition or an earlier one. `None` for any other.
    fn sealing_key(&self, seal: Seal, edition: &Edition) -> Option<[u8; 16]>;
}

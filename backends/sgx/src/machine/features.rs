//! ATTRIBUTES, XFRM and MISCSELECT: which of the processor's features an enclave gets.

use std::arch::x86_64::{__cpuid_count, _xgetbv};

use sgx_isa::{Attributes, AttributesFlags, Miscselect, Secs, Sigstruct};

use super::error::{Error, require};
use super::memory::PAGE;
use crate::Blueprint;

const X87_AND_SSE: u64 = 0b11;
const AVX: u64 = 0b100;
const AVX_512: u64 = 0b1110_0000;

/// The legacy region of an XSAVE area, and its header.
pub const XSAVE_MINIMUM: usize = 576;
/// What follows the XSAVE area in an SSA frame: EXINFO and GPRSGX.
const FRAME_TAIL: u64 = 16 + 184;

/// What a machine can give to an enclave.
pub struct Capabilities {
    pub xfrm: u64,
    pub miscselect: Miscselect,
    pub largest_size: u64,
}

impl Capabilities {
    /// The SECS for ECREATE, but for its base. It has what `sigstruct` insists on, and of the rest
    /// whatever the machine has.
    pub fn secs(&self, blueprint: &Blueprint, sigstruct: &Sigstruct) -> Result<Secs, Error> {
        let check = |holds, reason| require("ECREATE", holds, reason);
        check(blueprint.size <= self.largest_size, "the enclave is too large for this processor")?;

        let flags = sigstruct.attributes.flags;
        check(flags.contains(AttributesFlags::MODE64BIT), "it is not a 64-bit enclave")?;
        let granted = AttributesFlags::MODE64BIT | AttributesFlags::DEBUG | AttributesFlags::INIT;
        check(granted.contains(flags), "the signature asks for attributes that are not granted")?;

        let fixed = sigstruct.attributemask[1];
        let required = sigstruct.attributes.xfrm & fixed | X87_AND_SSE;
        let xfrm = whole_features(required | self.xfrm & !fixed & (AVX | AVX_512));
        check(
            required & !(xfrm & self.xfrm) == 0,
            "the signature asks for XFRM features that this processor does not offer",
        )?;
        check(
            xsave_size(xfrm) as u64 + FRAME_TAIL <= u64::from(blueprint.ssa_frame_pages) * PAGE,
            "the SSA frame is too small",
        )?;

        let required = sigstruct.miscselect.bits() & sigstruct.miscmask;
        check(
            required & !self.miscselect.bits() == 0,
            "the signature asks for MISCSELECT features that this processor does not offer",
        )?;
        let miscselect = required | self.miscselect.bits() & !sigstruct.miscmask;

        Ok(Secs {
            size: blueprint.size,
            ssaframesize: blueprint.ssa_frame_pages,
            miscselect: Miscselect::from_bits_truncate(miscselect),
            attributes: Attributes { flags: flags - AttributesFlags::INIT, xfrm },
            ..Secs::default()
        })
    }
}

/// AVX-512 is three bits that go together, and only with AVX.
fn whole_features(xfrm: u64) -> u64 {
    if xfrm & (AVX | AVX_512) == AVX | AVX_512 { xfrm } else { xfrm & !AVX_512 }
}

/// The features that the host's kernel has switched on, if it uses XSAVE at all.
pub fn xcr0() -> Option<u64> {
    // SAFETY: the instruction is there if the feature is.
    is_x86_feature_detected!("xsave").then(|| unsafe { _xgetbv(0) })
}

/// The length of a standard XSAVE area that holds these features.
pub fn xsave_size(xfrm: u64) -> usize {
    let parts = (2..64).filter(|bit| xfrm >> bit & 1 == 1).map(|bit| __cpuid_count(0xd, bit));
    parts.map(|part| (part.ebx + part.eax) as usize).fold(XSAVE_MINIMUM, usize::max)
}

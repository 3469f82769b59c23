//! The inputs of ECREATE, EADD and EEXTEND: the pages of an enclave, before it is built or
//! measured.

use sgx_isa::SecinfoFlags;

/// All that decides an enclave's MRENCLAVE.
#[derive(Clone, Debug)]
pub struct Blueprint {
    /// A power of two.
    pub size: u64,
    pub ssa_frame_pages: u32,
    /// In order of their offsets, which is the order in which they are added.
    pub runs: Vec<Run>,
}

/// Adjacent pages that are alike.
#[derive(Clone, Debug)]
pub struct Run {
    pub offset: u64,
    pub length: u64,
    /// The kind of page, and its permissions.
    pub flags: SecinfoFlags,
    /// What the run starts with, if it is measured; zeros follow. Pages that are not measured hold
    /// whatever the host likes.
    pub measured: Option<Vec<u8>>,
}

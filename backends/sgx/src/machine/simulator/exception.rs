//! The processor's exceptions, as EXITINFO and EXINFO report them.

/// The numbers of exceptions.
pub mod vector {
    pub const DEBUG: u8 = 1;
    pub const BREAKPOINT: u8 = 3;
    pub const OVERFLOW: u8 = 4;
    pub const INVALID_OPCODE: u8 = 6;
    pub const GENERAL_PROTECTION: u8 = 13;
    pub const PAGE_FAULT: u8 = 14;
    /// Those that EXITINFO names without EXINFO: also #DE, #BR, #MF, #AC and #XM.
    pub const ALWAYS_REPORTED: [u8; 8] = [INVALID_OPCODE, DEBUG, BREAKPOINT, 0, 5, 16, 17, 19];
}

#[derive(Clone, Copy)]
pub struct Exception {
    pub vector: u8,
    pub error_code: u32,
    /// For a page fault.
    pub address: u64,
}

impl Exception {
    pub const GENERAL_PROTECTION: Self = Self::plain(vector::GENERAL_PROTECTION);
    pub const INVALID_OPCODE: Self = Self::plain(vector::INVALID_OPCODE);

    const fn plain(vector: u8) -> Self {
        Self { vector, error_code: 0, address: 0 }
    }

    pub fn page_fault(address: u64, is_write: bool) -> Self {
        const USER: u32 = 1 << 2;
        Self { vector: vector::PAGE_FAULT, error_code: USER | u32::from(is_write) << 1, address }
    }
}

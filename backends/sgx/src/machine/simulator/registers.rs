//! The processor's registers, in the layouts of an SSA frame: GPRSGX and the XSAVE area.

use std::ops::Range;

use sgx_isa::Enclu;

use crate::machine::features::XSAVE_MINIMUM;
use crate::machine::memory::PAGE;

/// Bits of RFLAGS.
pub mod flags {
    pub const ZERO: u64 = 1 << 6;
    pub const TRAP: u64 = 1 << 8;
    pub const RESUME: u64 = 1 << 16;
    /// CF, PF, AF, ZF, SF and OF.
    pub const ARITHMETIC: u64 = 0x8d5;
    /// IF, and the bit that is fixed.
    pub const ALWAYS: u64 = 0x202;
    /// What ERESUME takes from the frame: also DF, NT, AC and ID.
    pub const RESTORED: u64 = ARITHMETIC | RESUME | 1 << 10 | 1 << 14 | 1 << 18 | 1 << 21;
}

/// GPRSGX
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Registers {
    pub rax: u64,
    pub rcx: u64,
    pub rdx: u64,
    pub rbx: u64,
    pub rsp: u64,
    pub rbp: u64,
    pub rsi: u64,
    pub rdi: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rflags: u64,
    pub rip: u64,
    /// URSP and URBP
    pub outside: [u64; 2],
    pub exit_info: u32,
    pub reserved: u32,
    pub fs: u64,
    pub gs: u64,
}

impl Registers {
    /// What ENCLU is asked to do.
    pub fn leaf(&self) -> Option<Enclu> {
        Enclu::try_from(self.rax as u32).ok()
    }
}

/// A standard XSAVE area, with room for every feature that the simulator offers.
#[repr(C, align(64))]
pub struct State {
    pub control_word: u16,
    x87_status: [u8; 22],
    pub mxcsr: u32,
    pub mxcsr_mask: u32,
    legacy: [u8; 480],
    /// XSTATE_BV
    pub in_use: u64,
    pub must_be_zero: [u64; 2],
    reserved: [u64; 5],
    extended: [u8; PAGE as usize - XSAVE_MINIMUM],
}

impl State {
    /// Where the registers are in an area of this size.
    pub fn parts(size: usize) -> [Range<usize>; 2] {
        [0..416, XSAVE_MINIMUM..size]
    }

    /// Copies what XSAVE writes, and clears the part of the header that must be.
    ///
    /// # Safety
    ///
    /// Both are aligned XSAVE areas of at least `size` bytes.
    pub unsafe fn copy(from: *const Self, to: *mut Self, size: usize, xfrm: u64) {
        // SAFETY: the caller's promise.
        unsafe {
            for Range { start, end } in Self::parts(size) {
                to.cast::<u8>().add(start).copy_from(from.cast::<u8>().add(start), end - start);
            }
            (*to).in_use = (*from).in_use & xfrm;
            (*to).must_be_zero = [0; 2];
        }
    }
}

/// The processor's state inside an enclave.
pub struct Context {
    pub registers: Registers,
    pub state: State,
    /// EENTER loads none.
    pub has_state: bool,
    pub xfrm: u64,
    pub xsave_size: usize,
    pub bounds: Range<u64>,
    pub tcs: u64,
}

//! The state save area. A frame starts with an XSAVE area, and ends with EXINFO and GPRSGX.

use std::arch::x86_64::_fxsave64;
use std::ops::Range;
use std::sync::LazyLock;

use sgx_isa::{Enclu, Miscselect, SecinfoFlags};

use super::pages::Pages;
use super::thread::Context;
use super::trap::{Exception, vector};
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

/// EXINFO
#[repr(C)]
struct ExceptionInfo {
    address: u64,
    error_code: u32,
    reserved: u32,
}

/// A standard XSAVE area, with room for every feature that the simulator offers.
#[repr(C, align(64))]
pub struct State {
    pub control_word: u16,
    x87_status: [u8; 22],
    pub mxcsr: u32,
    mxcsr_mask: u32,
    legacy: [u8; 480],
    /// XSTATE_BV
    pub in_use: u64,
    must_be_zero: [u64; 2],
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

/// The bits of MXCSR that this processor has.
static MXCSR_MASK: LazyLock<u32> = LazyLock::new(|| {
    // SAFETY: zeros are a valid `State`, which is large and aligned enough for FXSAVE.
    unsafe {
        let mut state: State = std::mem::zeroed();
        _fxsave64((&raw mut state).cast());
        state.mxcsr_mask
    }
});

/// An SSA frame that is known to be in writable pages of the enclave.
pub struct Frame {
    state: *mut State,
    registers: *mut Registers,
}

impl Frame {
    pub fn at(start: u64, size: u64, pages: &Pages) -> Result<Self, &'static str> {
        if !start.is_multiple_of(PAGE) || pages.extent(start, size, SecinfoFlags::W) < size {
            return Err("the SSA frame is not in writable pages of the enclave");
        }
        let registers = start + size - size_of::<Registers>() as u64;
        Ok(Self { state: start as _, registers: registers as _ })
    }

    /// EENTER's part.
    pub fn note_outside_stack(&self, stack: u64) {
        // SAFETY: the frame was checked.
        unsafe { (*self.registers).outside = [stack; 2] };
    }

    /// An asynchronous exit's part.
    pub fn save(&self, context: &Context, exception: Option<Exception>, misc: Miscselect) {
        let mut registers = Registers { exit_info: 0, ..context.registers };
        registers.rflags &= !flags::TRAP;
        let mut details = None;
        if let Some(Exception { vector, address, error_code }) = exception {
            registers.rflags |= flags::RESUME;
            let has_details = misc.contains(Miscselect::EXINFO)
                && matches!(vector, vector::GENERAL_PROTECTION | vector::PAGE_FAULT);
            details = has_details.then_some(ExceptionInfo { address, error_code, reserved: 0 });
            if has_details || vector::ALWAYS_REPORTED.contains(&vector) {
                const VALID: u32 = 1 << 31;
                let kind = if vector == vector::BREAKPOINT { 0b110 } else { 0b011 };
                registers.exit_info = VALID | kind << 8 | u32::from(vector);
            }
        }
        // SAFETY: the frame was checked, and ECREATE has found it large enough.
        unsafe {
            State::copy(&context.state, self.state, context.xsave_size, context.xfrm);
            self.registers.write(Registers { outside: (*self.registers).outside, ..registers });
            if let Some(details) = details {
                self.registers.cast::<ExceptionInfo>().sub(1).write(details);
            }
        }
    }

    /// ERESUME's part. It refuses what XRSTOR would.
    pub fn restore(&self, context: &mut Context) -> Result<(), &'static str> {
        // SAFETY: the frame was checked, and ECREATE has found it large enough.
        let must_be_zero = unsafe {
            State::copy(self.state, &mut context.state, context.xsave_size, !0);
            context.registers = self.registers.read();
            (*self.state).must_be_zero
        };
        context.registers.rflags = context.registers.rflags & flags::RESTORED | flags::ALWAYS;
        context.has_state = true;
        let is_valid = must_be_zero == [0; 2]
            && context.state.in_use & !context.xfrm == 0
            && context.state.mxcsr & !*MXCSR_MASK == 0;
        is_valid.then_some(()).ok_or("the XSAVE area in the SSA frame is not valid")
    }
}

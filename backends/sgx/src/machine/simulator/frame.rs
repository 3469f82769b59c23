//! The state save area (SSA). A frame starts with an XSAVE area, and ends with EXINFO and GPRSGX.

use std::arch::x86_64::_fxsave64;
use std::sync::LazyLock;

use sgx_isa::{Miscselect, SecinfoFlags};

use super::exception::{Exception, vector};
use super::pages::Pages;
use super::registers::{Context, Registers, State, flags};
use crate::machine::memory::PAGE;

/// EXINFO
#[repr(C)]
struct ExceptionInfo {
    address: u64,
    error_code: u32,
    reserved: u32,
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

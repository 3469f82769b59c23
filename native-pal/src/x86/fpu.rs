//! The guest's FPU and vector state, which is saved whole, by `XSAVE`, only for signal frames.
//!
//! All of it is live in the processor but `xmm0` to `xmm15`, which the kernel uses too, and which
//! are in the thread's [`Context`].

use core::arch::asm;
use core::ops::Range;

use libos_base::abi::context::{Context, FpuLayout, FpuState};
use libos_base::abi::{Errno, Result};
use zerocopy::IntoBytes;

const SSE: u8 = 1 << 1;

/// Places in an `XSAVE` image.
const MXCSR: Range<usize> = 24..28;
const XMM: Range<usize> = 160..416;
const HEADER: Range<usize> = 512..576;

/// Every component in its initial state, with all SSE exceptions masked.
pub static INITIAL: FpuState = {
    let mut image = [0; _];
    [image[MXCSR.start], image[MXCSR.start + 1]] = 0x1f80u16.to_le_bytes();
    FpuState(image)
};

/// Asks the processor, which is slow in a virtual machine.
#[cfg(feature = "image")]
pub fn layout() -> FpuLayout {
    let (low, high): (u32, u32);
    // SAFETY: every processor with `rdfsbase` has `xgetbv`, and Linux enables it.
    unsafe {
        asm!("xgetbv", in("ecx") 0, out("eax") low, out("edx") high, options(nomem, nostack))
    };
    let features = (u64::from(high) << 32 | u64::from(low)) & clathra_protocol::enclave::XFRM;
    let size = match features.ilog2() {
        last @ 2.. => {
            let component = core::arch::x86_64::__cpuid_count(0xd, last);
            (component.ebx + component.eax) as usize
        }
        _ => HEADER.end,
    };
    FpuLayout { size, features }
}

/// `into` starts as zeros.
pub fn save(layout: FpuLayout, context: &Context, into: &mut FpuState) {
    // SAFETY: an `FpuState` is aligned, and has room for the known features.
    unsafe {
        asm!("xsave64 [{}]", in(reg) &raw mut *into, in("eax") layout.features as u32, in("edx") 0, options(nostack))
    };
    into.0[XMM].copy_from_slice(context.xmm.as_bytes());
    into.0[HEADER.start] |= SSE;
}

pub fn load(layout: FpuLayout, context: &mut Context, from: Option<&mut FpuState>) -> Result {
    let state = from.map_or(&INITIAL, |state| {
        let present = state.0[HEADER.start] & layout.features as u8;
        state.0[HEADER].fill(0);
        state.0[HEADER.start] = present;
        state
    });
    // With the header made sound, only a reserved bit here could make `xrstor` fault.
    if state.0[MXCSR][2..] != [0, 0] {
        return Err(Errno::FAULT);
    }
    match state.0[HEADER.start] & SSE {
        0 => context.xmm = Default::default(),
        _ => context.xmm.as_mut_bytes().copy_from_slice(&state.0[XMM]),
    }
    // SAFETY: the image is aligned and valid, and the compiler is told that vector registers
    // change.
    unsafe {
        asm!("xrstor64 [{}]", in(reg) state, in("eax") layout.features as u32, in("edx") 0, clobber_abi("C"), options(nostack));
    }
    Ok(())
}

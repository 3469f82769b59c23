//! A guest thread's registers, like Linux's `pt_regs`.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The general registers, in the order of Linux's `struct sigcontext`.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub r11: u64,
    pub r12: u64,
    pub r13: u64,
    pub r14: u64,
    pub r15: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbp: u64,
    pub rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    pub rcx: u64,
    pub rsp: u64,
    pub rip: u64,
    pub rflags: u64,
}

impl Registers {
    /// The six arguments of a system call.
    pub fn arguments(&self) -> [u64; 6] {
        [self.rdi, self.rsi, self.rdx, self.r10, self.r8, self.r9]
    }
}

/// What a thread saves when it enters the kernel.
///
/// The kernel keeps to SSE2 and does no floating-point arithmetic, so the rest of the guest's
/// vector state stays in the processor.
#[derive(Clone, Debug, Default)]
#[repr(C, align(16))]
pub struct Context {
    pub registers: Registers,
    pub xmm: [[u64; 2]; 16],
}

/// Room for an `XSAVE` image in the standard format, with the components up to AVX-512.
#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, align(64))]
pub struct FpuState(pub [u8; 2688]);

/// The part of an [`FpuState`] that this processor uses.
#[derive(Clone, Copy, Debug)]
pub struct FpuLayout {
    pub size: usize,
    /// A bit for each `XSAVE` component.
    pub features: u64,
}

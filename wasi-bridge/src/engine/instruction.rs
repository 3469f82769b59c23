//! The [`Kernel`] trait by the x86-64 `syscall` instruction.

use std::arch::asm;

use libos_base::abi::fs::Fd;
use wasmtime::{Engine, Module};

use crate::Kernel;

/// Makes calls with the `syscall` instruction, which a sandbox rewrites into a jump to its kernel.
#[derive(Clone, Copy, Debug)]
pub struct SyscallInstruction;

impl Kernel for SyscallInstruction {
    // The first call from each site traps, to have it rewritten. So there is one site.
    #[inline(never)]
    unsafe fn call(&self, number: u32, args: [usize; 6]) -> i64 {
        let result;
        // SAFETY: the caller vouches for the arguments, and Linux changes only rax, rcx and r11.
        unsafe {
            asm!(
                "syscall",
                // The rewriter knows this pair, which leaves it room for its jump.
                "cmp rax, -4095",
                inlateout("rax") i64::from(number) => result,
                in("rdi") args[0],
                in("rsi") args[1],
                in("rdx") args[2],
                in("r10") args[3],
                in("r8") args[4],
                in("r9") args[5],
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
        result
    }

    fn cached_module(&self, engine: &Engine, file: Fd) -> Option<Module> {
        super::launch::cached_file(engine, file).ok()
    }
}

//! Running native guest code.

use crate::abi::Result;
use crate::abi::context::{Context, FpuLayout, FpuState};
use crate::abi::signal::Signal;

/// Why a thread came back from guest code.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Exit {
    /// `rip` follows a `syscall` instruction. If it `trapped`, its site has not been rewritten.
    Syscall {
        trapped: bool,
    },
    Fault(Fault),
    Interrupt,
}

/// A processor exception, as Linux reports it.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Fault {
    pub signal: Signal,
    pub code: i32,
    pub address: u64,
    pub trap: u64,
    pub error: u64,
}

/// The size and alignment of a stub, the code that a rewritten call site jumps to.
pub const STUB_SIZE: usize = 64;

/// How to turn one system call site into a jump. It holds no address, so it can be used wherever
/// the text and its stub keep their distance.
#[derive(Clone, Debug)]
pub struct Rewrite {
    /// Where `jump` goes, counted from the `syscall` instruction.
    pub offset: i8,
    pub jump: [u8; 5],
    /// Which of the offered places the stub takes, counted from the `syscall` instruction.
    pub distance: i64,
    pub stub: [u8; STUB_SIZE],
}

/// What a new ELF program is told about the processor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Platform {
    /// The address of the vDSO's ELF header, or 0.
    pub vdso: u64,
    pub hwcap: u64,
    pub hwcap2: u64,
}

/// The processor, as the calling thread's guest sees it.
pub trait Processor {
    fn platform(&self) -> Platform;

    /// `eax`, `ebx`, `ecx` and `edx` of a `CPUID` leaf's first subleaf. Zeros on other processors.
    fn identify(&self, _leaf: u32) -> [u32; 4] {
        [0; 4]
    }

    /// Runs guest code from `context`, and saves it there again.
    fn resume(&self, context: &mut Context) -> Exit;

    /// The base of the `fs` segment.
    fn thread_pointer(&self) -> u64;

    fn set_thread_pointer(&self, address: u64);

    /// Stores the guest's whole floating-point and vector state.
    fn save_fpu(&self, context: &Context, into: &mut FpuState) -> FpuLayout;

    /// Loads that state from an image that the guest may have damaged, or else resets it.
    fn load_fpu(&self, context: &mut Context, from: Option<&mut FpuState>) -> Result;

    /// Plans the rewriting of the `syscall` instruction at `text[at]`, with its stub at one of
    /// `places`, which count from that instruction. `None` if the code around it does not allow it.
    fn rewrite(
        &self,
        text: &[u8],
        at: usize,
        places: &mut dyn Iterator<Item = i64>,
    ) -> Option<Rewrite>;
}

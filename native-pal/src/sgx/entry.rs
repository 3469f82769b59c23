//! Enclave entry and exit, by `EENTER` and `EEXIT`. Intel's SDK builds its ECALLs and ordinary
//! OCALLs on these.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::mem::offset_of;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;

use clathra_protocol::enclave::{Exit, XFRM, worker};
use libos_base::abi::context::FpuState;

use super::aex;
use super::boot::{self, ENCLAVE};
use super::fiber::Fiber;
use crate::image::FixedString;
use crate::x86::cpu::KERNEL_FLAGS;
use crate::x86::fpu;

/// A worker's own page. It starts like a [`Fiber`], so that `gs` leads to the TCS from either.
#[repr(C)]
struct WorkerPage {
    fiber: [u8; 1024],
    /// `TCS.CSSA` at the entry that is now running: how many SSA frames were in use.
    cssa: u64,
    /// The stack of a worker that has left by `clathra_call`, or else 0.
    suspended: u64,
    /// For each value of `cssa`, the host's `rsp`, `rbp` and return address.
    callers: [[u64; 4]; worker::SSA_FRAMES as usize],
}

const _: () = assert!(Fiber::TCS < offset_of!(WorkerPage, cssa));

/// Once it is set, every entry leaves at once.
static ABORTED: AtomicBool = AtomicBool::new(false);

global_asm!(
    include_str!("entry.s"),
    LOCAL = const worker::LOCAL.start,
    STACK = const worker::STACK.end,
    HANDLER_STACK = const worker::HANDLER_STACK.end,
    TCS = const Fiber::TCS,
    CSSA = const offset_of!(WorkerPage, cssa),
    SUSPENDED = const offset_of!(WorkerPage, suspended),
    CALLERS = const offset_of!(WorkerPage, callers),
    FLAGS = const KERNEL_FLAGS,
    XFRM = const XFRM,
    FPU_SIZE = const size_of::<FpuState>(),
    ABORT = const Exit::Abort.to_registers()[0],
    INITIAL_FPU = sym fpu::INITIAL,
    ABORTED = sym ABORTED,
    main = sym boot::main,
    handler = sym aex::handler,
);

unsafe extern "C" {
    fn clathra_call(kind: u64, detail: u64, page: u64);
    fn clathra_exit(kind: u64, detail: u64, page: u64) -> !;
}

/// The address of the calling worker's thread control structure. A fiber's changes when it waits.
pub fn tcs() -> u64 {
    let address;
    // SAFETY: `gs` points to a fiber, or to the worker's page.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) address, const Fiber::TCS, options(readonly, nostack, preserves_flags));
    }
    address
}

/// The calling worker's page.
pub fn page() -> u64 {
    tcs() + worker::LOCAL.start
}

/// Leaves the enclave, and comes back. Not for the handler, whose entries always start afresh.
pub fn leave(reason: Exit) {
    let [kind, detail] = reason.to_registers();
    // SAFETY: the page is this worker's, and the entry code restores all that a call preserves.
    unsafe { clathra_call(kind, detail, page()) }
}

/// Leaves the enclave, and abandons the calling stack.
pub fn exit(reason: Exit) -> ! {
    let [kind, detail] = reason.to_registers();
    // SAFETY: the page is this worker's.
    unsafe { clathra_exit(kind, detail, page()) }
}

/// Ends this enclave. It needs no heap and no lock, as either may be the trouble.
pub fn abort(reason: fmt::Arguments<'_>) -> ! {
    if !ABORTED.swap(true, SeqCst)
        && let Some(enclave) = ENCLAVE.get()
    {
        let mut text = FixedString::default();
        let _ = text.write_fmt(reason);
        let _ = enclave.enclave_slot().abort_message.store(text.as_bytes());
    }
    exit(Exit::Abort)
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    if super::heap::is_full() {
        abort(format_args!("it is out of memory for its kernel, and needs a larger size"));
    }
    // A message may hold the guest's data.
    let message = info.message();
    let debug = ENCLAVE.get().is_some_and(|enclave| enclave.is_debug());
    let message: &dyn fmt::Display = if debug { &message } else { &"its message is kept secret" };
    match info.location() {
        Some(place) => abort(format_args!("a bug in the kernel, at {place}: {message}")),
        None => abort(format_args!("a bug in the kernel: {message}")),
    }
}

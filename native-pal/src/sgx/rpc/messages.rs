//! The RPC messages between the root and a child enclave. Each may have data after it.

use core::ops::Range;

use libos_base::abi::Result;
use libos_base::abi::context::{Context, Registers};
use libos_base::pal::Exit;
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::x86::cpu;

/// It follows a number, which its answer repeats.
#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Answered, with the bytes as data.
    Read {
        address: u64,
        length: usize,
    },
    Write {
        address: u64,
    },
    /// These pages are being handed out, or taken back, as zeros.
    Clear(Range<u64>),
    Duplicate {
        from: Range<u64>,
        to: u64,
    },
    /// Answered, with the word that was there as data.
    Exchange {
        address: u64,
        expected: u32,
        new: u32,
    },
    /// Answered, with a [map of non-zero pages](crate::sgx::guest::scan_pages) as data.
    ScanPages(Range<u64>),
    /// Whether guest code is frozen from now on.
    Freeze(bool),
    /// Clear every page that has been handed out.
    Wipe,

    /// Make the fiber that is a thread's remote thread.
    Begin(u64),
    /// Give a remote thread a [`State`], and something to do. Answered, with its state after that.
    Assign(u64, Job),
    /// Bring a remote thread out of guest code.
    Interrupt(u64),
    End(u64),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Job {
    /// Spans follow the state, and a [`Prefetch`](super::Prefetch) of them the state that comes
    /// back.
    Run,
    /// An `FpuState` follows the state that comes back.
    SaveFpu,
    /// An `FpuState` follows the state, unless it is to be reset.
    LoadFpu,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Done(Result),
    /// With how long the remote thread has run in all, in nanoseconds.
    Stopped(Exit, u64),
}

/// What the kernel may read and change of a thread between two runs.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct State {
    registers: Registers,
    xmm: [[u64; 2]; 16],
    thread_pointer: u64,
}

impl State {
    /// That of the calling fiber.
    pub fn capture(context: &Context) -> Self {
        let &Context { registers, xmm } = context;
        Self { registers, xmm, thread_pointer: cpu::thread_pointer() }
    }

    /// Gives the calling fiber the state that `data` starts with. Returns the rest.
    pub fn adopt<'a>(data: &'a [u8], context: &mut Context) -> &'a [u8] {
        let (Self { registers, xmm, thread_pointer }, rest) =
            Self::read_from_prefix(data).expect("the other enclave is this one's like");
        *context = Context { registers, xmm };
        cpu::set_thread_pointer(thread_pointer);
        rest
    }
}

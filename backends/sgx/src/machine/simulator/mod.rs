//! SGX as Intel's manual describes it, simulated by the host. It protects nothing.
//!
//! An enclave's code runs natively, in ordinary memory, until it traps: ENCLU is an invalid opcode
//! here, and the host is told to trap what SGX forbids. A signal handler only carries the registers
//! out. What the processor would have done with them is then worked out here, in ordinary code.

mod enclave;
mod exception;
mod frame;
#[cfg(test)]
pub mod hostile;
mod intercept;
mod keys;
mod launch;
mod pages;
mod registers;
mod signal_stack;
mod signals;
mod thread;
mod trap;

use sgx_isa::Miscselect;

pub use self::enclave::Enclave;
pub use self::keys::{SIMULATED_CPUSVN, simulated_report_is_valid};
pub use self::launch::build;
pub use self::trap::PLANTED_CPUID;
use super::error::Error;
use super::features::{self, Capabilities};

/// From x87 to AVX-512. The later ones hold state that is the host's, or that needs its permission.
const XFRM: u64 = 0xff;

pub fn check() -> Result<(), Error> {
    const HWCAP2_FSGSBASE: usize = 1 << 1;
    if features::xcr0().is_none() {
        Err(Error::NoSimulator("the XSAVE instructions"))
    } else if rustix::param::linux_hwcap().1 & HWCAP2_FSGSBASE == 0 {
        Err(Error::NoSimulator("the FSGSBASE instructions"))
    } else {
        intercept::check()
    }
}

pub fn capabilities() -> Capabilities {
    let xfrm = features::xcr0().unwrap_or(0) & XFRM;
    Capabilities { xfrm, miscselect: Miscselect::EXINFO, largest_size: 64 << 30 }
}

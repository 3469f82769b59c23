//! Makes the instructions that are illegal in an enclave trap on the calling thread, with Syscall
//! User Dispatch, `PR_SET_TSC` and `ARCH_SET_CPUID`.

use std::ffi::c_int;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU8;
use std::{env, io, ptr};

use rustix::process::TimeStampCounterReadability::{RaiseSIGSEGV, Readable};
use rustix::process::{set_time_stamp_counter_readability, time_stamp_counter_readability};

use crate::machine::Error;

const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
const ARCH_SET_CPUID: c_int = 0x1012;

/// Only some processors can trap `cpuid`, and switching that on and off is slow.
static TRAPS_CPUID: LazyLock<bool> =
    LazyLock::new(|| env::var_os("CLATHRA_TEST_CPUID").is_some_and(|value| value == "trap"));

pub fn check() -> Result<(), Error> {
    // A kernel that knows the request finds fault with this selector's address, and changes
    // nothing.
    let refusal = system_calls(Some((0..0, usize::MAX as *const _))).err();
    if refusal.and_then(|error| error.raw_os_error()) != Some(libc::EFAULT) {
        Err(Error::NoSimulator("Syscall User Dispatch, which came with Linux 5.11"))
    } else if *TRAPS_CPUID && cpuid(false).is_err() {
        Err(Error::NoSimulator("a processor with CPUID faulting, for CLATHRA_TEST_CPUID=trap"))
    } else {
        Ok(())
    }
}

/// Traps the system calls outside a range whenever a selector says so; or no longer.
pub fn system_calls(setting: Option<(Range<usize>, *const AtomicU8)>) -> io::Result<()> {
    let is_on = usize::from(setting.is_some());
    let (exempt, selector) = setting.unwrap_or((0..0, ptr::null()));
    // SAFETY: the kernel checks the selector's address whenever it reads it.
    let status = unsafe {
        libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, is_on, exempt.start, exempt.len(), selector)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Traps `rdtsc` and `rdtscp`, and `cpuid` if that is asked for; or no longer.
pub fn instructions(are_trapped: bool) -> Result<(), Error> {
    set_time_stamp_counter_readability(if are_trapped { RaiseSIGSEGV } else { Readable })
        .map_err(Error::host("trap `rdtsc`"))?;
    if *TRAPS_CPUID { cpuid(are_trapped).map_err(Error::host("trap `cpuid`")) } else { Ok(()) }
}

pub fn are_instructions_trapped() -> bool {
    time_stamp_counter_readability() == Ok(RaiseSIGSEGV)
}

fn cpuid(is_trapped: bool) -> io::Result<()> {
    // SAFETY: the request takes no address.
    let status =
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_SET_CPUID, usize::from(!is_trapped)) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

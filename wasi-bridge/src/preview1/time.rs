//! `clock_res_get` and `clock_time_get`. WASI counts nanoseconds in 64 unsigned bits.

use std::time::Duration;

use libos_base::abi::Result;
use libos_base::abi::time::Timespec;
use linux_raw_sys::general as linux;

use super::Call;
use super::types::Clockid;
use crate::Kernel;
use crate::memory::Slot;
use crate::syscalls::Syscalls;

pub fn clock_res_get<K: Kernel>(call: &Call<K>, clock: Clockid, result: Slot<u64>) -> Result {
    let mut resolution = Timespec::default();
    call.kernel.clock_getres(linux_clock(clock), &mut resolution)?;
    result.set(nanoseconds(resolution));
    Ok(())
}

pub fn clock_time_get<K: Kernel>(
    call: &Call<K>,
    clock: Clockid,
    _precision: u64,
    result: Slot<u64>,
) -> Result {
    result.set(now(call, clock)?);
    Ok(())
}

pub fn now<K: Kernel>(call: &Call<K>, clock: Clockid) -> Result<u64> {
    let mut time = Timespec::default();
    call.kernel.clock_gettime(linux_clock(clock), &mut time)?;
    Ok(nanoseconds(time))
}

/// A time before 1970 or after 2554 becomes the nearest that WASI can express.
pub fn nanoseconds(time: Timespec) -> u64 {
    time.duration().map_or(0, |time| time.as_nanos().try_into().unwrap_or(u64::MAX))
}

pub fn timespec(nanoseconds: u64) -> Timespec {
    Duration::from_nanos(nanoseconds).into()
}

fn linux_clock(clock: Clockid) -> u32 {
    match clock {
        Clockid::Realtime => linux::CLOCK_REALTIME,
        Clockid::Monotonic => linux::CLOCK_MONOTONIC,
        Clockid::ProcessCputimeId => linux::CLOCK_PROCESS_CPUTIME_ID,
        Clockid::ThreadCputimeId => linux::CLOCK_THREAD_CPUTIME_ID,
    }
}

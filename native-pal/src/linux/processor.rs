//! The `Processor` and `Machine` traits: running guest code, clocks, randomness and resource sizes.

use alloc::vec::Vec;
use core::time::Duration;

use libos_base::abi::context::{Context, FpuLayout, FpuState};
use libos_base::abi::time::Timespec;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{
    Exit, HostClock, Machine, Memory, Migration, Platform, Processor, Resources, Rewrite,
};
use linux_raw_sys::general as linux;

use super::layout::sandbox;
use super::stack::local;
use super::{Linux, vdso};
use crate::x86::{cpu, fpu, rewrite};

impl Processor for Linux {
    fn platform(&self) -> Platform {
        sandbox().platform
    }

    fn identify(&self, leaf: u32) -> [u32; 4] {
        let answer = core::arch::x86_64::__cpuid_count(leaf, 0);
        [answer.eax, answer.ebx, answer.ecx, answer.edx]
    }

    fn resume(&self, context: &mut Context) -> Exit {
        let local = local();
        // SAFETY: this PAL checks every address.
        let peek = |address, into: &mut [u8]| unsafe { self.read_guest(address, into) }.is_ok();
        // SAFETY: this is the thread's own `Cpu`.
        let exit = local.slot.while_quiescent(|| unsafe { local.cpu.run(context, &peek) });
        if let Exit::Syscall { trapped } = exit {
            local.slot.syscalls.bump();
            if trapped {
                local.slot.traps.bump();
                if vdso::answer_for_host(&mut context.registers) {
                    return Exit::Interrupt;
                }
            }
        }
        exit
    }

    fn thread_pointer(&self) -> u64 {
        cpu::thread_pointer()
    }

    fn set_thread_pointer(&self, address: u64) {
        cpu::set_thread_pointer(address);
    }

    fn save_fpu(&self, context: &Context, into: &mut FpuState) -> FpuLayout {
        fpu::save(sandbox().fpu, context, into);
        sandbox().fpu
    }

    fn load_fpu(&self, context: &mut Context, from: Option<&mut FpuState>) -> Result {
        fpu::load(sandbox().fpu, context, from)
    }

    fn rewrite(
        &self,
        text: &[u8],
        at: usize,
        places: &mut dyn Iterator<Item = i64>,
    ) -> Option<Rewrite> {
        rewrite::plan(text, at, places)
    }
}

/// Reads a clock that the vDSO may not have.
pub fn read_clock(id: i32) -> Result<Duration> {
    let mut time = Timespec::default();
    // SAFETY: the pointer is valid for the call.
    unsafe { host!(clock_gettime, id, &raw mut time) }?;
    time.duration()
}

impl Machine for Linux {
    fn migration(&self) -> Option<&dyn Migration> {
        Some(self)
    }

    fn now(&self, clock: HostClock) -> Duration {
        sandbox().vdso_data.now(match clock {
            HostClock::Real => linux::CLOCK_REALTIME,
            HostClock::RealCoarse => linux::CLOCK_REALTIME_COARSE,
            HostClock::Monotonic => linux::CLOCK_MONOTONIC,
            HostClock::Atomic => linux::CLOCK_TAI,
            HostClock::MonotonicCoarse => linux::CLOCK_MONOTONIC_COARSE,
            HostClock::MonotonicRaw => linux::CLOCK_MONOTONIC_RAW,
            HostClock::Boot => linux::CLOCK_BOOTTIME,
            HostClock::Thread => linux::CLOCK_THREAD_CPUTIME_ID,
        })
    }

    fn random(&self, mut into: &mut [u8]) {
        while !into.is_empty() {
            // SAFETY: the pointer is valid for the length.
            match unsafe { host!(getrandom, into.as_mut_ptr(), into.len()) } {
                Ok(count) => into = &mut into[count as usize..],
                Err(Errno::INTR) => {}
                Err(error) => panic!("the host has no randomness: {error:?}"),
            }
        }
    }

    fn resources(&self) -> Resources {
        sandbox().resources
    }

    fn heap_in_use(&self) -> u64 {
        super::heap::in_use()
    }

    fn processors(&self) -> Vec<u32> {
        sandbox().processors.clone()
    }
}

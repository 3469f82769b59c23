//! The `Machine` and `Processor` traits: clocks, randomness and resource sizes. No native guest
//! code runs here.

use std::time::Duration;

use libos_base::abi::context::{Context, FpuLayout, FpuState};
use libos_base::abi::signal::Signal;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Exit, Fault, HostClock, Machine, Platform, Processor, Resources, Rewrite};
use rustix::io::retry_on_intr;
use rustix::process::{Resource, getrlimit};
use rustix::rand::{GetRandomFlags, getrandom};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::host::Host;
use super::syscall::host;

pub fn read_clock(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is valid for the call.
    unsafe { libc::clock_gettime(clock, &raw mut time) };
    Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec as u32)
}

impl Machine for Host {
    fn now(&self, clock: HostClock) -> Duration {
        read_clock(match clock {
            HostClock::Real => libc::CLOCK_REALTIME,
            HostClock::RealCoarse => libc::CLOCK_REALTIME_COARSE,
            HostClock::Atomic => libc::CLOCK_TAI,
            HostClock::Monotonic => libc::CLOCK_MONOTONIC,
            HostClock::MonotonicCoarse => libc::CLOCK_MONOTONIC_COARSE,
            HostClock::MonotonicRaw => libc::CLOCK_MONOTONIC_RAW,
            HostClock::Boot => libc::CLOCK_BOOTTIME,
            HostClock::Thread => libc::CLOCK_THREAD_CPUTIME_ID,
        })
    }

    fn random(&self, mut into: &mut [u8]) {
        while !into.is_empty() {
            let count = host(|| retry_on_intr(|| getrandom(&mut *into, GetRandomFlags::empty())));
            into = &mut into[count.expect("the host has randomness")..];
        }
    }

    fn resources(&self) -> Resources {
        let host = rustix::system::sysinfo();
        let unit = u64::from(host.mem_unit);
        Resources {
            memory: host.totalram * unit,
            free_memory: host.freeram * unit,
            handles: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }

    /// The heap is the embedder's, which keeps no account of the kernel's share.
    fn heap_in_use(&self) -> u64 {
        0
    }

    fn processors(&self) -> Vec<u32> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let numbers = (0..CpuSet::MAX_CPU).filter(|&number| allowed.is_set(number));
        numbers.take(allowed.count() as usize).map(|number| number as u32).collect()
    }
}

impl Processor for Host {
    fn platform(&self) -> Platform {
        Platform::default()
    }

    /// Every instruction is an illegal one.
    fn resume(&self, _: &mut Context) -> Exit {
        Exit::Fault(Fault {
            signal: Signal::ILL,
            code: libc::SI_KERNEL,
            address: 0,
            trap: 0,
            error: 0,
        })
    }

    fn thread_pointer(&self) -> u64 {
        0
    }

    fn set_thread_pointer(&self, _: u64) {}

    fn save_fpu(&self, _: &Context, _: &mut FpuState) -> FpuLayout {
        FpuLayout { size: 0, features: 0 }
    }

    fn load_fpu(&self, _: &mut Context, _: Option<&mut FpuState>) -> Result {
        Err(Errno::NOSYS)
    }

    fn rewrite(&self, _: &[u8], _: usize, _: &mut dyn Iterator<Item = i64>) -> Option<Rewrite> {
        None
    }
}

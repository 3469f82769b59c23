//! The `Processor` and `Machine` traits: running a thread's guest code, in whichever enclave holds
//! it; and clocks, randomness and resource sizes.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::Cell;
use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::time::Duration;

use libos_base::abi::Result;
use libos_base::abi::context::{Context, FpuLayout, FpuState};
use libos_base::pal::{
    Attestation, Exit, HostClock, Machine, Platform, Processor, Resources, Rewrite,
};
use zerocopy::FromZeros;

use super::boot::enclave;
use super::event_loop::machine_info;
use super::fiber::Fiber;
use super::rpc::RemoteThread;
use super::space::Space;
use super::{Sgx, clock, cpuid, guest, heap, instructions};
use crate::x86::{cpu, fpu, rewrite};

/// `HWCAP2_FSGSBASE`
const FSGSBASE: u64 = 1 << 1;

/// How many system calls guests have made, and how many of those by an exception.
pub static COUNTS: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// What a fiber needs to run guest code: its address space, and any remote thread.
pub struct GuestContext {
    pub space: Arc<Space>,
    pub remote_thread: Option<Arc<RemoteThread>>,
    /// How much of its CPU time has been added to the space's accounting.
    accounted: Cell<u64>,
}

impl GuestContext {
    pub fn new(space: Arc<Space>, remote_thread: Option<Arc<RemoteThread>>) -> Self {
        Self { space, remote_thread, accounted: Cell::new(0) }
    }

    /// Runs `body` on the calling fiber as this guest context, starting from the state `fpu`.
    pub fn enter(self, fpu: Option<Box<FpuState>>, body: impl FnOnce()) {
        Fiber::current().guest_context.set(&raw const self);
        if let Some(mut fpu) = fpu {
            // The state is the processor's own, so it is sound.
            let _ = Sgx.load_fpu(&mut Context::default(), Some(&mut fpu));
        }
        body();
        Fiber::current().guest_context.set(ptr::null());
    }

    /// That of the calling fiber, if it has a guest. The reference is not to leave the fiber.
    pub fn find() -> Option<&'static Self> {
        // SAFETY: the pointer is set only while `enter`, further up this stack, holds the guest
        // context.
        unsafe { Fiber::current().guest_context.get().as_ref() }
    }

    pub fn current() -> &'static Self {
        Self::find().expect("the event loop has no guest")
    }

    /// Comes before the thread waits.
    pub fn before_wait(&self) {
        self.space.before_wait();
        self.remote_thread.as_ref().inspect(|remote_thread| remote_thread.drop_prefetch());
    }

    /// The guest's floating-point state, but for the registers that a `Context` holds.
    pub fn whole_fpu(&self) -> Box<FpuState> {
        let mut state = Box::new(FpuState::new_zeroed());
        Sgx.save_fpu(&Context::default(), &mut state);
        state
    }

    /// Brings the space's accounting up to date. Returns the thread's own time, in nanoseconds.
    pub fn update_accounting(&self) -> u64 {
        clock::refresh();
        self.account_time()
    }

    fn account_time(&self) -> u64 {
        let time = Fiber::time_spent()
            + self.remote_thread.as_ref().map_or(0, |remote_thread| remote_thread.time_spent());
        self.space.accounting.time.fetch_add(time - self.accounted.replace(time), Relaxed);
        time
    }
}

impl Processor for Sgx {
    /// There is no vDSO, since the time is the kernel's to check.
    fn platform(&self) -> Platform {
        Platform { vdso: 0, hwcap: cpuid::answer(1, 0)[3].into(), hwcap2: FSGSBASE }
    }

    fn identify(&self, leaf: u32) -> [u32; 4] {
        cpuid::answer(leaf, 0)
    }

    fn resume(&self, context: &mut Context) -> Exit {
        let own = GuestContext::current();
        Fiber::current().interrupted.store(false, SeqCst);
        let exit = own.space.run(|watched| match &own.remote_thread {
            Some(remote_thread) => remote_thread.run(context, watched),
            None => guest::run(context),
        });
        own.account_time();
        if let Exit::Syscall { trapped } = exit {
            COUNTS[0].fetch_add(1, Relaxed);
            COUNTS[1].fetch_add(trapped.into(), Relaxed);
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
        match &GuestContext::current().remote_thread {
            Some(remote_thread) => remote_thread.save_fpu(context, into),
            None => fpu::save(enclave().fpu(), context, into),
        }
        enclave().fpu()
    }

    fn load_fpu(&self, context: &mut Context, from: Option<&mut FpuState>) -> Result {
        match &GuestContext::current().remote_thread {
            Some(remote_thread) => remote_thread.load_fpu(context, from.as_deref()),
            None => fpu::load(enclave().fpu(), context, from),
        }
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

impl Machine for Sgx {
    fn attestation(&self) -> Option<&dyn Attestation> {
        Some(self)
    }

    fn now(&self, clock: HostClock) -> Duration {
        if !matches!(clock, HostClock::RealCoarse | HostClock::MonotonicCoarse) {
            clock::refresh();
        }
        Duration::from_nanos(match clock {
            HostClock::Real | HostClock::RealCoarse | HostClock::Atomic => clock::real(),
            HostClock::Thread => GuestContext::current().account_time(),
            _ => clock::monotonic(),
        })
    }

    fn random(&self, into: &mut [u8]) {
        instructions::random(into);
    }

    fn resources(&self) -> Resources {
        machine_info().resources
    }

    fn heap_in_use(&self) -> u64 {
        heap::in_use()
    }

    fn processors(&self) -> Vec<u32> {
        (0..machine_info().workers).collect()
    }
}

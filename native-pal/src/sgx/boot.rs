//! Enclave initialization, from the first `EENTER` to a running kernel or child enclave.

use alloc::boxed::Box;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::{hint, slice};

use clathra_protocol::enclave::{
    BootParams, ENCLAVE_SLOTS, EnclaveSlot, IMAGE_DEPTH, Layout, MeasuredConfig, ROOT,
    UntrustedMemory, XFRM,
};
use libos_base::abi::context::FpuLayout;
use libos_base::pal;
use libos_base::pal::{HostIo, Machine};
use sgx_isa::{AttributesFlags, Report, Targetinfo};

use super::entry::abort;
use super::fiber::Fiber;
use super::spin::Once;
use super::{Sgx, child_enclave, cpuid, event_loop, heap, instructions, scheduler};

/// The end of the addresses that a host process has.
const HOST_END: u64 = 1 << 47;

/// What never changes in an enclave.
pub struct Enclave {
    pub layout: Layout,
    pub untrusted_memory: &'static UntrustedMemory,
    /// Its slot in the untrusted memory.
    pub number: u32,
    /// Its own `EREPORT`.
    pub identity: Report,
}

pub static ENCLAVE: Once<Enclave> = Once::new();

pub fn enclave() -> &'static Enclave {
    ENCLAVE.get().expect("the first worker sets it before all else")
}

impl Enclave {
    pub fn enclave_slot(&self) -> &'static EnclaveSlot {
        &self.untrusted_memory.enclave_slots[self.number as usize]
    }

    pub fn is_debug(&self) -> bool {
        self.identity.attributes.flags.contains(AttributesFlags::DEBUG)
    }

    pub fn fpu(&self) -> FpuLayout {
        cpuid::fpu_layout(self.identity.attributes.xfrm)
    }
}

/// The entry point of a worker, and in effect the only ECALL. It never returns. Only the first
/// one's arguments count.
pub extern "C" fn main(untrusted_memory: u64, number: u64) -> ! {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !CLAIMED.swap(true, SeqCst) {
        start(untrusted_memory, number);
        STARTED.store(true, SeqCst);
    }
    while !STARTED.load(SeqCst) {
        hint::spin_loop();
    }
    scheduler::work()
}

fn start(untrusted_memory: u64, number: u64) {
    static HOST_IO: &dyn HostIo = &Sgx;
    static MACHINE: &dyn Machine = &Sgx;
    let Some(layout) = Layout::new(crate::image::base() + IMAGE_DEPTH) else { abort_silently() };
    let outside = layout.size()..HOST_END - size_of::<UntrustedMemory>() as u64;
    if !outside.contains(&untrusted_memory)
        || !untrusted_memory.is_multiple_of(4096)
        || number >= ENCLAVE_SLOTS as u64
    {
        abort_silently();
    }

    // SAFETY: only this worker runs, and only now.
    unsafe {
        heap::initialize(layout.heap());
        pal::install_host_io(&HOST_IO);
        pal::install_machine(&MACHINE);
    }
    ENCLAVE.set(Enclave {
        layout,
        // SAFETY: it lies outside the enclave, and any bytes are a valid `UntrustedMemory`. If the
        // host has mapped nothing there, the fault ends the enclave.
        untrusted_memory: unsafe { &*(untrusted_memory as *const UntrustedMemory) },
        number: number as u32,
        identity: instructions::report(&Targetinfo::default(), &[0; 64]),
    });
    if enclave().identity.attributes.xfrm & !XFRM != 0 {
        abort(format_args!("the enclave has processor state that it cannot save"));
    }

    // Decoded, each of its bytes may take some dozens.
    let boot_params = enclave()
        .untrusted_memory
        .boot_params
        .load((layout.heap().end - layout.heap().start) as usize / 128);
    let Some(mut boot_params) =
        boot_params.and_then(|it| postcard::from_bytes::<BootParams>(&it).ok())
    else {
        abort(format_args!("the host's first message is malformed"));
    };
    cpuid::set_table(core::mem::take(&mut boot_params.cpuid));
    let body: Box<dyn FnOnce() + Send> = match enclave().number {
        ROOT => Box::new(|| event_loop::run(measured_config(), boot_params)),
        _ => Box::new(child_enclave::serve),
    };
    Fiber::new(body).expect("the heap is empty").launch();
}

/// Ends an enclave that has nowhere to say why.
fn abort_silently() -> ! {
    abort(format_args!(""))
}

fn measured_config() -> MeasuredConfig {
    let room = enclave().layout.measured_config();
    // SAFETY: the measured config is measured and read-only. Decoding stops at its end, and so
    // never reaches the pages of its room that are absent.
    let bytes =
        unsafe { slice::from_raw_parts(room.start as *const u8, (room.end - room.start) as usize) };
    postcard::from_bytes(bytes).expect("the signer has written it")
}

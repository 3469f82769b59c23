//! From a worker's first entry to a running enclave.

use alloc::boxed::Box;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::{hint, slice};

use libos_core::abi::context::FpuLayout;
use libos_core::pal::{self, Pal};
use sgx_isa::{AttributesFlags, Report, Targetinfo};

use super::fiber::Fiber;
use super::passage::abort;
use super::spin::Once;
use super::{Sgx, cpuid, heap, instructions, keeper, satellite, scheduler};
use crate::enclave::{Charter, Commons, IMAGE_DEPTH, Layout, ROOT, SEATS, Seat, Welcome, XFRM};

/// The end of the addresses that a host process has.
const HOST_END: u64 = 1 << 47;

/// What never changes in an enclave.
pub struct Enclave {
    pub layout: Layout,
    pub commons: &'static Commons,
    /// Its place in the commons.
    pub number: u32,
    /// The processor's report on it.
    pub identity: Report,
}

pub static ENCLAVE: Once<Enclave> = Once::new();

pub fn enclave() -> &'static Enclave {
    ENCLAVE.get().expect("the first worker sets it before all else")
}

impl Enclave {
    pub fn seat(&self) -> &'static Seat {
        &self.commons.seats[self.number as usize]
    }

    pub fn is_debug(&self) -> bool {
        self.identity.attributes.flags.contains(AttributesFlags::DEBUG)
    }

    pub fn fpu(&self) -> FpuLayout {
        cpuid::fpu_layout(self.identity.attributes.xfrm)
    }
}

/// The whole life of a worker. Only the first one's arguments count.
pub extern "C" fn main(commons: u64, number: u64) -> ! {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !CLAIMED.swap(true, SeqCst) {
        start(commons, number);
        STARTED.store(true, SeqCst);
    }
    while !STARTED.load(SeqCst) {
        hint::spin_loop();
    }
    scheduler::work()
}

fn start(commons: u64, number: u64) {
    static SGX: &dyn Pal = &Sgx;
    let Some(layout) = Layout::new(crate::image::base() + IMAGE_DEPTH) else { refuse() };
    let outside = layout.size()..HOST_END - size_of::<Commons>() as u64;
    if !outside.contains(&commons) || !commons.is_multiple_of(4096) || number >= SEATS as u64 {
        refuse();
    }

    // SAFETY: only this worker runs, and only now.
    unsafe { heap::initialize(layout.heap()) };
    pal::install(&SGX);
    ENCLAVE.set(Enclave {
        layout,
        // SAFETY: it lies outside the enclave, and any bytes are a valid `Commons`. If the host has
        // mapped nothing there, the fault ends the enclave.
        commons: unsafe { &*(commons as *const Commons) },
        number: number as u32,
        identity: instructions::report(&Targetinfo::default(), &[0; 64]),
    });
    if enclave().identity.attributes.xfrm & !XFRM != 0 {
        abort(format_args!("the enclave has processor state that it cannot save"));
    }

    // Decoded, each of its bytes may take some dozens.
    let welcome =
        enclave().commons.welcome.load((layout.heap().end - layout.heap().start) as usize / 128);
    let Some(mut welcome) = welcome.and_then(|it| postcard::from_bytes::<Welcome>(&it).ok()) else {
        abort(format_args!("the host's first message is malformed"));
    };
    cpuid::learn(core::mem::take(&mut welcome.cpuid));
    let body: Box<dyn FnOnce() + Send> = match enclave().number {
        ROOT => Box::new(|| keeper::run(charter(), welcome)),
        _ => Box::new(satellite::serve),
    };
    Fiber::new(body).expect("the heap is empty").launch();
}

/// Ends an enclave that has nowhere to say why.
fn refuse() -> ! {
    abort(format_args!(""))
}

fn charter() -> Charter {
    let room = enclave().layout.charter();
    // SAFETY: the charter is measured and read-only. Decoding stops at its end, and so never
    // reaches the pages of its room that are absent.
    let bytes =
        unsafe { slice::from_raw_parts(room.start as *const u8, (room.end - room.start) as usize) };
    postcard::from_bytes(bytes).expect("the signer has written it")
}

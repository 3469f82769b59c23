//! The instructions for reports, keys and randomness: `EREPORT`, `EGETKEY` and `RDRAND`.

use core::arch::asm;
use core::arch::x86_64::_rdrand64_step;

use aes::Aes128;
use cmac::{Cmac, Mac};
use sgx_isa::{Enclu, Keyname, Keyrequest, Report, Targetinfo};

use super::entry::abort;

#[repr(C, align(128))]
struct Aligned<T>(T);

/// `EREPORT`: describes this enclave, and `data`, to the enclave `target`.
pub fn report(target: &Targetinfo, data: &[u8; 64]) -> Report {
    let (data, mut report) = (Aligned(*data), Report::default());
    // SAFETY: the operands are in the enclave and aligned. LLVM keeps `rbx` for itself.
    unsafe {
        asm!(
            "xchg rbx, {target}", "enclu", "mov rbx, {target}",
            target = inout(reg) target => _,
            in("eax") Enclu::EReport as u32, in("rcx") &raw const data, in("rdx") &raw mut report,
            options(nostack),
        );
    }
    report
}

/// `EGETKEY`. `None` if the enclave may not have that key.
pub fn key(request: &Keyrequest) -> Option<[u8; 16]> {
    let mut key = Aligned([0; 16]);
    let status: u32;
    // SAFETY: as in `report`.
    unsafe {
        asm!(
            "xchg rbx, {request}", "enclu", "mov rbx, {request}",
            request = inout(reg) request => _,
            inout("eax") Enclu::EGetkey as u32 => status, in("rcx") &raw mut key,
            options(nostack),
        );
    }
    (status == 0).then_some(key.0)
}

/// Whether this processor has made `report`, for this enclave.
pub fn verify_report(report: &Report) -> bool {
    let (keyname, keyid) = (Keyname::Report as u16, report.keyid);
    key(&Keyrequest { keyname, keyid, ..Keyrequest::default() }).is_some_and(|key| {
        let mac = <Cmac<Aes128> as Mac>::new(&key.into()).chain_update(report.mac_data());
        mac.verify_slice(&report.mac).is_ok()
    })
}

pub fn random(into: &mut [u8]) {
    /// Intel's advice: a sound generator does not fail this many times running.
    const TRIES: usize = 10;
    for part in into.chunks_mut(8) {
        let mut word = 0;
        // SAFETY: every processor with SGX has `RDRAND`.
        if !(0..TRIES).any(|_| unsafe { _rdrand64_step(&mut word) } == 1) {
            abort(format_args!("the processor has no randomness"));
        }
        part.copy_from_slice(&word.to_le_bytes()[..part.len()]);
    }
}

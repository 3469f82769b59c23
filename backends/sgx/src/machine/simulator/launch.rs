//! ECREATE, EADD, EEXTEND and EINIT.

use std::mem::offset_of;

use ring::digest::{self, SHA256};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use rsa::BigUint;
use rustix::mm::{self, MprotectFlags, ProtFlags};
use sgx_isa::{
    AttributesFlags, MEAS_EADD, MEAS_ECREATE, MEAS_EEXTEND, SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2,
    Secs, Sigstruct, Tcs,
};
use zerocopy::IntoBytes;

use super::enclave::{Enclave, TcsState};
use super::keys::{Identity, is_zero};
use super::pages::Pages;
use super::signals;
use crate::machine::error::{Error, require};
use crate::machine::features;
use crate::machine::memory::{self, PAGE};
use crate::{Blueprint, Run};

/// What EEXTEND measures at a time.
const CHUNK: usize = 256;
/// How many EADD records are hashed at a time.
const BATCH: u64 = 256;

/// One block of the measurement.
type Record = [u64; 8];

/// The caller has checked the layout, and reserved the enclave's addresses.
pub fn build(secs: &Secs, blueprint: &Blueprint, sigstruct: &Sigstruct) -> Result<Enclave, Error> {
    let base = secs.baseaddr;
    let mut measurement = Measurement::new(secs);
    let mut threads = Vec::new();
    for run in &blueprint.runs {
        if memory::is_tcs(run.flags) {
            for (offset, mut page) in pages(run) {
                threads.push(add_tcs(base, offset, &mut page)?);
                measurement.add_page(run, offset, &page);
            }
        } else {
            fill(base, run).map_err(Error::host("add pages to the enclave"))?;
            match run.measured {
                Some(_) => pages(run).for_each(|(at, page)| measurement.add_page(run, at, &page)),
                None => measurement.add_unmeasured(run),
            }
        }
    }
    let identity = initialise(secs, sigstruct, measurement.finish())?;
    // From here on `INTERRUPT` may be sent, to threads that have yet to enter too.
    signals::install_handler();
    Ok(Enclave {
        identity,
        pages: Pages::new(base, blueprint),
        threads,
        frame_size: u64::from(secs.ssaframesize) * PAGE,
        xsave_size: features::xsave_size(secs.attributes.xfrm),
    })
}

/// The offset and the contents of each page.
fn pages(run: &Run) -> impl Iterator<Item = (u64, [u8; PAGE as usize])> {
    let mut contents = run.measured.as_deref().unwrap_or_default().chunks(PAGE as usize);
    (run.offset..run.offset + run.length).step_by(PAGE as usize).map(move |offset| {
        let (mut page, start) = ([0; PAGE as usize], contents.next().unwrap_or_default());
        page[..start.len()].copy_from_slice(start);
        (offset, page)
    })
}

fn fill(base: u64, run: &Run) -> rustix::io::Result<()> {
    let start = (base + run.offset) as *mut u8;
    let protect = |protection: ProtFlags| {
        let protection = MprotectFlags::from_bits_retain(protection.bits());
        // SAFETY: the pages are in the enclave's reservation.
        unsafe { mm::mprotect(start.cast(), run.length as usize, protection) }
    };
    if let Some(contents) = &run.measured {
        protect(ProtFlags::READ | ProtFlags::WRITE)?;
        // SAFETY: the contents fit, and the pages are writable now.
        unsafe { start.copy_from(contents.as_ptr(), contents.len()) };
    }
    let mut protection = memory::protection(run.flags);
    // The simulator reads the instructions that trap.
    if protection.contains(ProtFlags::EXEC) {
        protection |= ProtFlags::READ;
    }
    protect(protection)
}

/// Takes in a TCS, whose page stays inaccessible. EADD clears the fields that are the processor's
/// and the debugger's, before they are measured.
fn add_tcs(base: u64, offset: u64, page: &mut [u8; PAGE as usize]) -> Result<TcsState, Error> {
    page[offset_of!(Tcs, _reserved1)..][..8].fill(0);
    page[offset_of!(Tcs, flags)] &= !1;
    page[offset_of!(Tcs, cssa)..][..4].fill(0);
    page[offset_of!(Tcs, _reserved2)..][..8].fill(0);
    let tcs = Tcs::try_copy_from(page).unwrap_or_default();
    let is_clean = tcs.flags.bits() == 0 && is_zero(&tcs._reserved3);
    require("EADD", is_clean, "a reserved field of a TCS is set")?;
    // Hardware finds this only at EENTER.
    let is_aligned = (tcs.ossa | tcs.ofsbasgx | tcs.ogsbasgx).is_multiple_of(PAGE);
    require("EADD", is_aligned, "the SSA, FS or GS of a TCS is not aligned to a page")?;
    Ok(TcsState {
        address: base + offset,
        entry: base.wrapping_add(tcs.oentry),
        fs: base.wrapping_add(tcs.ofsbasgx),
        gs: base.wrapping_add(tcs.ogsbasgx),
        frames: base.wrapping_add(tcs.ossa),
        nssa: tcs.nssa,
        cssa: 0.into(),
    })
}

/// MRENCLAVE in the making.
struct Measurement(digest::Context);

impl Measurement {
    fn new(secs: &Secs) -> Self {
        let mut record = [0; size_of::<Record>()];
        record[..8].copy_from_slice(MEAS_ECREATE.as_bytes());
        record[8..12].copy_from_slice(secs.ssaframesize.as_bytes());
        record[12..20].copy_from_slice(secs.size.as_bytes());
        let mut hash = digest::Context::new(&SHA256);
        hash.update(&record);
        Self(hash)
    }

    fn add_page(&mut self, run: &Run, offset: u64, page: &[u8]) {
        self.0.update(record(MEAS_EADD, offset, run.flags.bits()).as_bytes());
        if run.measured.is_some() {
            for (at, chunk) in (offset..).step_by(CHUNK).zip(page.chunks(CHUNK)) {
                self.0.update(record(MEAS_EEXTEND, at, 0).as_bytes());
                self.0.update(chunk);
            }
        }
    }

    fn add_unmeasured(&mut self, run: &Run) {
        let mut batch = [record(MEAS_EADD, 0, run.flags.bits()); BATCH as usize];
        let (mut offset, end) = (run.offset, run.offset + run.length);
        while offset < end {
            let records = &mut batch[..BATCH.min((end - offset) / PAGE) as usize];
            for record in records.iter_mut() {
                record[1] = offset;
                offset += PAGE;
            }
            self.0.update(records.as_bytes());
        }
    }

    fn finish(self) -> [u8; 32] {
        to_array(self.0.finish())
    }
}

fn record(tag: u64, offset: u64, flags: u64) -> Record {
    [tag, offset, flags, 0, 0, 0, 0, 0]
}

fn to_array(hash: digest::Digest) -> [u8; 32] {
    std::array::from_fn(|index| hash.as_ref()[index])
}

/// EINIT, with the launch control that Linux sets up: any signer may launch.
fn initialise(secs: &Secs, sigstruct: &Sigstruct, mrenclave: [u8; 32]) -> Result<Identity, Error> {
    let check = |holds, reason| require("EINIT", holds, reason);
    check(is_well_formed(sigstruct), "the SIGSTRUCT is malformed")?;
    check(is_signed(sigstruct), "the signature is not valid")?;
    check(sigstruct.enclavehash == mrenclave, "the signature is for another measurement")?;

    let (wanted, [flags_mask, xfrm_mask]) = (sigstruct.attributes, sigstruct.attributemask);
    let differences = (secs.attributes.flags.bits() ^ wanted.flags.bits()) & flags_mask
        | (secs.attributes.xfrm ^ wanted.xfrm) & xfrm_mask
        | u64::from((secs.miscselect.bits() ^ sigstruct.miscselect.bits()) & sigstruct.miscmask);
    check(differences == 0, "the signature is for other attributes")?;

    let mut attributes = secs.attributes;
    attributes.flags |= AttributesFlags::INIT;
    Ok(Identity {
        mrenclave,
        mrsigner: to_array(digest::digest(&SHA256, &sigstruct.modulus)),
        attributes,
        miscselect: secs.miscselect,
        product: sigstruct.isvprodid,
        version: sigstruct.isvsvn,
    })
}

/// The fields of later extensions count as reserved, as they do in SGX1.
fn is_well_formed(sigstruct: &Sigstruct) -> bool {
    let bytes: &[u8] = sigstruct.as_ref();
    let reserved = [
        offset_of!(Sigstruct, _reserved1)..offset_of!(Sigstruct, modulus),
        offset_of!(Sigstruct, cet_attributes)..offset_of!(Sigstruct, attributes),
        offset_of!(Sigstruct, _reserved3)..offset_of!(Sigstruct, isvprodid),
        offset_of!(Sigstruct, _reserved4)..offset_of!(Sigstruct, q1),
    ];
    sigstruct.header == SIGSTRUCT_HEADER1
        && sigstruct.header2 == SIGSTRUCT_HEADER2
        && matches!(sigstruct.vendor, 0 | 0x8086)
        && sigstruct.exponent == 3
        && reserved.into_iter().all(|field| is_zero(&bytes[field]))
}

/// The processor cubes the signature without dividing: Q1 and Q2 are the two quotients.
fn is_signed(sigstruct: &Sigstruct) -> bool {
    let big_endian = |number: &[u8; 384]| number.iter().rev().copied().collect::<Vec<_>>();
    let key = RsaPublicKeyComponents { n: big_endian(&sigstruct.modulus), e: vec![3] };
    let (header, body) = sigstruct.signature_data();
    let (message, signature) = ([header, body].concat(), big_endian(&sigstruct.signature));
    if key.verify(&RSA_PKCS1_2048_8192_SHA256, &message, &signature).is_err() {
        return false;
    }
    let [n, s, q1, q2] = [&sigstruct.modulus, &sigstruct.signature, &sigstruct.q1, &sigstruct.q2]
        .map(|number| BigUint::from_bytes_le(number));
    let square = &s * &s;
    q1 == &square / &n && q2 == square % &n * s / n
}

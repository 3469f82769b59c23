//! EREPORT and EGETKEY. Keys depend on what the manual says that they do, but in place of the
//! processor's fuses there is a constant: anyone can compute them.

use aes::Aes128;
use cmac::{Cmac, Mac};
use sgx_isa::{
    Attributes, AttributesFlags, ErrorCode, Keyname, Keypolicy, Keyrequest, Miscselect, Report,
    Targetinfo,
};
use zerocopy::{Immutable, IntoBytes};

/// The CPUSVN of every simulated report, and of no processor.
pub const SIMULATED_CPUSVN: [u8; 16] = *b"SIMULATED SGX v1";

const FUSES: Key = *b"not a secret key";
/// A processor draws this anew when it is reset.
const REPORT_KEY_ID: [u8; 32] = *b"the simulator's one report key  ";

type Key = [u8; 16];

/// Who an enclave is, once EINIT has accepted it.
pub struct Identity {
    pub mrenclave: [u8; 32],
    pub mrsigner: [u8; 32],
    pub attributes: Attributes,
    pub miscselect: Miscselect,
    pub product: u16,
    pub version: u16,
}

impl Identity {
    /// EREPORT
    pub fn report(&self, target: &Targetinfo, data: [u8; 64]) -> Report {
        let mut report = Report {
            cpusvn: SIMULATED_CPUSVN,
            miscselect: self.miscselect,
            attributes: self.attributes,
            mrenclave: self.mrenclave,
            mrsigner: self.mrsigner,
            isvprodid: self.product,
            isvsvn: self.version,
            reportdata: data,
            keyid: REPORT_KEY_ID,
            ..Report::default()
        };
        report.mac = mac(&report_key(target, report.keyid), report.mac_data());
        report
    }

    /// EGETKEY
    pub fn key(&self, request: &Keyrequest) -> Result<Key, ErrorCode> {
        match Keyname::try_from(request.keyname) {
            Ok(Keyname::Seal) => self.seal_key(request),
            Ok(Keyname::Report) => {
                let target = Targetinfo {
                    measurement: self.mrenclave,
                    attributes: self.attributes,
                    miscselect: self.miscselect,
                    ..Targetinfo::default()
                };
                Ok(report_key(&target, request.keyid))
            }
            // No enclave is granted the attributes for these.
            Ok(Keyname::Einittoken | Keyname::Provision | Keyname::ProvisionSeal) => {
                Err(ErrorCode::InvalidAttribute)
            }
            Err(_) => Err(ErrorCode::InvalidKeyname),
        }
    }

    fn seal_key(&self, request: &Keyrequest) -> Result<Key, ErrorCode> {
        if request.cpusvn.iter().zip(&SIMULATED_CPUSVN).any(|(asked, own)| asked > own) {
            return Err(ErrorCode::InvalidCpusvn);
        } else if request.isvsvn > self.version {
            return Err(ErrorCode::InvalidIsvsvn);
        }
        let if_chosen = |bit, hash| if request.keypolicy.contains(bit) { hash } else { [0; 32] };
        // A debug enclave never gets the keys of one that is not.
        let always = (AttributesFlags::INIT | AttributesFlags::DEBUG).bits();
        let [flags, xfrm] = request.attributemask;
        Ok(Dependencies {
            name: Keyname::Seal as u16,
            policy: request.keypolicy.bits(),
            product: self.product,
            version: request.isvsvn,
            attributes: [
                self.attributes.flags.bits() & (flags | always),
                self.attributes.xfrm & xfrm,
            ],
            attribute_mask: request.attributemask,
            miscselect: self.miscselect.bits() & request.miscmask,
            misc_mask: !request.miscmask,
            mrenclave: if_chosen(Keypolicy::MRENCLAVE, self.mrenclave),
            mrsigner: if_chosen(Keypolicy::MRSIGNER, self.mrsigner),
            key_id: request.keyid,
            cpusvn: request.cpusvn,
        }
        .derive())
    }
}

/// Whether a request leaves alone all that SGX1 reserves.
pub fn is_well_formed(request: &Keyrequest) -> bool {
    Keypolicy::all().contains(request.keypolicy)
        && request._reserved1 == 0
        && is_zero(&request._reserved2)
}

pub fn is_zero(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

/// Whether the simulator made `report` for `target`. Anyone can forge such a report.
pub fn simulated_report_is_valid(report: &Report, target: &Targetinfo) -> bool {
    report.cpusvn == SIMULATED_CPUSVN
        && report.mac == mac(&report_key(target, report.keyid), report.mac_data())
}

fn report_key(target: &Targetinfo, key_id: [u8; 32]) -> Key {
    Dependencies {
        name: Keyname::Report as u16,
        attributes: [target.attributes.flags.bits(), target.attributes.xfrm],
        miscselect: target.miscselect.bits(),
        mrenclave: target.measurement,
        key_id,
        cpusvn: SIMULATED_CPUSVN,
        ..Dependencies::default()
    }
    .derive()
}

/// All that a key depends on. Sealed data outlives a version of Clathra, so the layout is fixed.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct Dependencies {
    name: u16,
    policy: u16,
    product: u16,
    version: u16,
    attributes: [u64; 2],
    attribute_mask: [u64; 2],
    miscselect: u32,
    misc_mask: u32,
    mrenclave: [u8; 32],
    mrsigner: [u8; 32],
    key_id: [u8; 32],
    cpusvn: [u8; 16],
}

impl Dependencies {
    fn derive(&self) -> Key {
        mac(&FUSES, self.as_bytes())
    }
}

fn mac(key: &Key, message: &[u8]) -> [u8; 16] {
    Cmac::<Aes128>::new(key.into()).chain_update(message).finalize().into_bytes().into()
}

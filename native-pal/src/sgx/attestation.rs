//! Remote attestation and sealing: reports, DCAP quotes and sealing keys, for vaults and for
//! `/dev/attestation`, which Gramine also has.

use alloc::vec::Vec;

use clathra_protocol::enclave::Call;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Attestation, ReportData, Target};
use libos_base::policy::Seal;
use libos_base::protected::vault::Edition;
use sgx_isa::{Keyname, Keypolicy, Keyrequest, Report, Targetinfo};

use super::boot::enclave;
use super::ocall::Request;
use super::{Sgx, instructions, rpc};

/// A quote is a header, the body of a report, and some kilobytes of signatures and certificates.
const QUOTE_HEADER: usize = 48;
const MAX_QUOTE: usize = 32 << 10;

impl Attestation for Sgx {
    fn scheme(&self) -> &'static str {
        "dcap"
    }

    fn own_target(&self) -> Target {
        let target = Targetinfo::from(enclave().identity.clone());
        AsRef::<[u8]>::as_ref(&target).try_into().expect("it has that size")
    }

    fn report(&self, target: &Target, data: &ReportData) -> Result<Vec<u8>> {
        Ok(AsRef::<[u8]>::as_ref(&report(target, data)?).into())
    }

    fn quote(&self, data: &ReportData) -> Result<Vec<u8>> {
        let target = ask(&[], size_of::<Target>())?.try_into().map_err(|_| Errno::IO)?;
        let report = report(&target, data)?;
        let quote = ask(report.as_ref(), MAX_QUOTE)?;
        let is_ours = quote.get(QUOTE_HEADER..).is_some_and(|it| it.starts_with(report.mac_data()));
        is_ours.then_some(quote).ok_or(Errno::IO)
    }

    /// CPUSVN, ISVSVN and zeros.
    fn edition(&self) -> Edition {
        let (own, mut edition) = (&enclave().identity, Edition::default());
        edition[..16].copy_from_slice(&own.cpusvn);
        edition[16..18].copy_from_slice(&own.isvsvn.to_le_bytes());
        edition
    }

    fn sealing_key(&self, seal: Seal, edition: &Edition) -> Option<[u8; 16]> {
        let (&cpusvn, rest) = edition.split_first_chunk()?;
        instructions::key(&Keyrequest {
            keyname: Keyname::Seal as u16,
            keypolicy: match seal {
                Seal::Code => Keypolicy::MRENCLAVE,
                Seal::Signer => Keypolicy::MRSIGNER,
            },
            isvsvn: u16::from_le_bytes(*rest.first_chunk()?),
            cpusvn,
            // The host chooses XFRM and MISCSELECT, and may choose otherwise another day.
            attributemask: [!0, 0],
            ..Keyrequest::default()
        })
    }
}

/// A guest may report data that the host has chosen, to a target that the host has chosen. That
/// must never let the host pass for an enclave of this sandbox.
fn report(target: &Target, data: &ReportData) -> Result<Report> {
    if data.ends_with(rpc::HANDSHAKE_MARK) {
        return Err(Errno::PERM);
    }
    Ok(instructions::report(&Targetinfo::try_copy_from(target).ok_or(Errno::INVAL)?, data))
}

fn ask(payload: &[u8], room: usize) -> Result<Vec<u8>> {
    let request = Request::new(Call::Quote).with(payload).with_room(room);
    request.send().map(|((), reply)| reply)
}

//! DCAP quotes: reports that a quoting enclave has signed, so that another machine can check them.

#[cfg(feature = "aesm")]
mod aesm;
mod simulated;
mod verify;

use std::io;

use rustix::io::Errno;
use sgx_isa::Report;

pub use self::verify::{Claims, Platform, Refusal, verify};
use crate::machine::Machine;

/// Serves [`Call::Quote`](clathra_protocol::enclave::Call::Quote). On hardware this connects to AESM,
/// which a confined process cannot.
pub fn answer(machine: Machine, payload: &[u8]) -> io::Result<Vec<u8>> {
    if payload.is_empty() { target_info(machine) } else { quote(machine, payload) }
}

/// The quoting enclave, as a report must name it.
pub fn target_info(machine: Machine) -> io::Result<Vec<u8>> {
    match machine {
        #[cfg(feature = "aesm")]
        Machine::Hardware => aesm::target_info(),
        #[cfg(not(feature = "aesm"))]
        Machine::Hardware => Err(Errno::OPNOTSUPP.into()),
        Machine::Simulated => Ok(AsRef::<[u8]>::as_ref(&simulated::target()).to_vec()),
    }
}

pub fn quote(machine: Machine, report: &[u8]) -> io::Result<Vec<u8>> {
    let report = Report::try_copy_from(report).ok_or(Errno::INVAL)?;
    match machine {
        #[cfg(feature = "aesm")]
        Machine::Hardware => aesm::quote(&report),
        #[cfg(not(feature = "aesm"))]
        Machine::Hardware => Err(Errno::OPNOTSUPP.into()),
        Machine::Simulated => simulated::quote(&report),
    }
}

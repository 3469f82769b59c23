//! What `check` says about a signed enclave, and `doctor` about this host's SGX.

use clathra_bundle::enclave;
use clathra_manifest::error::Result;
use clathra_manifest::schema::signed::Signed;
use clathra_sgx::machine::{self, Machine};
use clathra_sgx::signature::mrsigner;
use sgx_isa::AttributesFlags;

/// The sections that identify the enclave, once its pages are known to match its signature.
pub fn identity(signed: &Signed) -> Result<Vec<(&'static str, Vec<String>)>> {
    let (_, sigstruct) = enclave::open(signed)?;
    let is_debug = sigstruct.attributes.flags.contains(AttributesFlags::DEBUG);
    Ok(vec![
        ("mrenclave", vec![hex::encode(sigstruct.enclavehash)]),
        ("mrsigner", vec![hex::encode(mrsigner(&sigstruct))]),
        ("product_id", vec![sigstruct.isvprodid.to_string()]),
        ("svn", vec![sigstruct.isvsvn.to_string()]),
        ("debug", vec![is_debug.to_string()]),
    ])
}

/// "yes", or why not, for the hardware and for the simulator.
pub fn availability() -> [String; 2] {
    [Machine::Hardware, Machine::Simulated].map(|machine| match machine.check() {
        Ok(()) => "yes".into(),
        Err(machine::Error::NoHardware(cause)) => format!("no: {cause}"),
        Err(error) => format!("no: {error}"),
    })
}

/// Which backend to use for enclaves, if either works.
pub fn advice() -> Option<&'static str> {
    match [Machine::Hardware, Machine::Simulated].map(|machine| machine.check().is_ok()) {
        [true, _] => Some("Enclaves can run on the processor, with --backend sgx."),
        [_, true] => Some("Enclaves run only under --backend sgx-sim, which protects nothing."),
        _ => None,
    }
}

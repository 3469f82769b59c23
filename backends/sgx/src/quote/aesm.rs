//! Intel's quoting enclave, which the AESM service runs. This has not been run on hardware.

use std::io;

use aesm_client::AesmClient;
use sgx_isa::Report;

/// Where the identifier of an attestation key names its algorithm, and the name of ECDSA on P-256.
const ALGORITHM: usize = 154;
const ECDSA_P256: u32 = 2;

pub fn target_info() -> io::Result<Vec<u8>> {
    let (client, key) = connect()?;
    Ok(client.init_quote_ex(key).map_err(failure)?.target_info().into())
}

pub fn quote(report: &Report) -> io::Result<Vec<u8>> {
    let (client, key) = connect()?;
    // The nonce is for the quoting enclave's own report on its work, which nobody reads.
    let (report, nonce) = (AsRef::<[u8]>::as_ref(report).into(), vec![0; 16]);
    Ok(client.get_quote_ex(key, report, None, nonce).map_err(failure)?.quote().into())
}

/// The service, and the identifier of its key for DCAP.
fn connect() -> io::Result<(AesmClient, Vec<u8>)> {
    let client = AesmClient::new();
    let mut keys = client.get_supported_att_key_ids().map_err(failure)?.into_iter();
    let is_ecdsa =
        |key: &Vec<u8>| key.get(ALGORITHM..ALGORITHM + 4) == Some(&ECDSA_P256.to_le_bytes());
    Ok((client, keys.find(is_ecdsa).ok_or(rustix::io::Errno::OPNOTSUPP)?))
}

fn failure(error: aesm_client::Error) -> io::Error {
    match error {
        aesm_client::Error::AesmCommunication(error) => error,
        other => io::Error::other(other.to_string()),
    }
}

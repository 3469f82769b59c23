//! The options of `sign` and `verify`.

use std::path::PathBuf;

use chrono::{DateTime, NaiveDate, NaiveTime};
use clap::Args;
use hex::FromHex;

/// The TCB statuses that `--allow-status` can accept.
const STATUSES: [&str; 5] = [
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
];

#[derive(Debug, Args)]
pub struct SignOptions {
    /// The manifest
    pub file: PathBuf,
    /// The signing key: 3,072-bit RSA with exponent 3, as from `keygen --signing`
    #[arg(long, value_name = "KEY")]
    pub key: PathBuf,
    /// Write the signed manifest here, and also OUT.pages, OUT.index and, for wasm, OUT.engine
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// Also write the enclave in SGXS form, for other tools
    #[arg(long, value_name = "FILE")]
    pub sgxs: Option<PathBuf>,
    /// Also write the bare SIGSTRUCT, for other tools
    #[arg(long, value_name = "FILE")]
    pub sigstruct: Option<PathBuf>,
}

#[derive(Debug, Args)]
pub struct VerifyOptions {
    /// A DCAP quote, as read from /dev/attestation/quote
    pub quote: PathBuf,
    /// Intel's revocation lists and patch levels for the quote's platform, as JSON
    #[arg(long, value_name = "FILE")]
    pub collateral: Option<PathBuf>,
    /// Check the collateral at this time, such as 2025-07-01 or 2025-07-01T12:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub at: Option<u64>,
    #[command(flatten)]
    pub requirements: Requirements,
}

#[derive(Debug, Default, Args)]
pub struct Requirements {
    /// Require this measurement
    #[arg(long, value_name = "HEX", value_parser = hash)]
    pub mrenclave: Option<[u8; 32]>,
    /// Require this signer
    #[arg(long, value_name = "HEX", value_parser = hash)]
    pub mrsigner: Option<[u8; 32]>,
    /// Require this product ID
    #[arg(long, value_name = "NUMBER")]
    pub product_id: Option<u16>,
    /// Require at least this security version
    #[arg(long, value_name = "NUMBER")]
    pub min_svn: Option<u16>,
    /// Require this report data, padded with zeros
    #[arg(long, value_name = "HEX", value_parser = report_data)]
    pub report_data: Option<[u8; 64]>,
    /// Accept a simulated quote, which proves nothing
    #[arg(long)]
    pub allow_simulated: bool,
    /// Accept a debug enclave, which its host can read and change
    #[arg(long)]
    pub allow_debug: bool,
    /// Accept a platform with this TCB status, although it is not up to date
    #[arg(long, value_name = "STATUS", value_parser = STATUSES)]
    pub allow_status: Vec<String>,
}

fn hash(text: &str) -> Result<[u8; 32], &'static str> {
    FromHex::from_hex(text).map_err(|_| "expected 64 hexadecimal digits")
}

fn report_data(text: &str) -> Result<[u8; 64], &'static str> {
    let data = FromHex::from_hex(format!("{text:0<128}")).ok();
    // An empty value is more likely an unset variable than a demand for zeros.
    data.filter(|_| !text.is_empty() && text.len().is_multiple_of(2))
        .ok_or("expected 1 to 64 bytes in hexadecimal")
}

/// In seconds from 1970.
fn time(text: &str) -> Result<u64, &'static str> {
    let day = text.parse().map(|day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc());
    let time = day.or_else(|_| DateTime::parse_from_rfc3339(text).map(|time| time.to_utc()));
    (time.ok().and_then(|time| time.timestamp().try_into().ok()))
        .ok_or("expected a date or a time, as in 2025-07-01 or 2025-07-01T12:00:00Z")
}

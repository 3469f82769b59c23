//! Reads a manifest, signed or not, into a [`Request`].

mod document;
mod domains;
mod hints;
mod request;
mod signed;

use std::path::Path;

pub use self::document::{MAX_BYTES, Reader, read, to_text};
use crate::error::Result;
use crate::request::Request;
use crate::schema::signed::VERSION_KEY;

pub fn load(file: &Path) -> Result<Request> {
    parse(file, &read(file)?)
}

/// Reads `bytes` as the manifest `file`, without a look at the host.
pub fn parse(file: &Path, bytes: &[u8]) -> Result<Request> {
    let reader = Reader::new(file, bytes)?;
    let table = reader.table()?;
    if table.get_ref().contains_key(VERSION_KEY) {
        return Ok(reader.signed(table)?.into_request());
    }
    reader.request(reader.manifest(table)?)
}

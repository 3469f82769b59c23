//! Reading a file that may be anything.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

const MAX_FILE_SIZE: u64 = 1 << 30;

/// Why a file cannot be analysed. The text follows the file's name and a colon.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a regular file")]
    NotAFile,
    #[error("it is not an ELF file for x86-64")]
    Foreign,
    #[error("it is neither a program nor a shared library")]
    NotLoadable,
    #[error("it has a damaged {0}")]
    Damaged(&'static str),
    #[error("it has more than {limit} {what}")]
    TooMany { limit: usize, what: &'static str },
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn at_most(limit: usize, what: &'static str, count: usize) -> Result<()> {
    if count <= limit { Ok(()) } else { Err(Error::TooMany { limit, what }) }
}

/// All of a regular file of up to 1 GiB.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    // Opening a FIFO would wait, and so would reading past the stated size of some pseudo-files.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(Error::NotAFile);
    }
    at_most(MAX_FILE_SIZE as usize, "bytes", metadata.len() as usize)?;
    let mut bytes = Vec::with_capacity(metadata.len() as usize);
    File::open(path)?.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

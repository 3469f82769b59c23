//! Key files: one line, with a label, a version and the key in hexadecimal.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use hex::FromHex;
use libos_base::protected::vault::Key;
use rustix::io::retry_on_intr;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::error::{Error, Result};
use crate::files::{sync_parent, write_new};
use crate::text::reason;

const LABEL: &str = "clathra-storage-key";
const VERSION: &str = "1";
const MAX_BYTES: u64 = 4096;

pub fn generate(path: &Path) -> Result<()> {
    store(path, &format!("{LABEL}:{VERSION}:{}\n", hex::encode(random::<32>())))
}

/// Writes a new key of any kind, but never over a file: that may be the only key to something.
pub fn store(path: &Path, text: &str) -> Result<()> {
    let written = write_new(path, text.as_bytes()).and_then(|()| sync_parent(path));
    written.map_err(|error| {
        let exists = error.kind() == ErrorKind::AlreadyExists;
        Error::new(format!("cannot write key {path:?}: {}", reason(&error))).maybe_help(
            exists.then_some(
                "keys are never overwritten, because a vault cannot be opened without its key",
            ),
        )
    })
}

/// Whether a file that starts with `head` is a storage key.
pub fn starts_a_key(head: &[u8]) -> bool {
    let text = String::from_utf8_lossy(head);
    text.trim_start_matches('\u{feff}').trim_start().split_once(':').is_some_and(|it| it.0 == LABEL)
}

pub fn read(path: &Path) -> Result<Key> {
    let refuse = |why: &str| Error::new(format!("cannot read key {path:?}: {why}"));
    let help = "`clathra keygen --storage FILE` makes one";
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)).map_err(
        |error| {
            refuse(&reason(&error))
                .maybe_help((error.kind() == ErrorKind::NotFound).then_some(help))
        },
    )?;
    let text = String::from_utf8_lossy(&bytes);
    match text.trim_start_matches('\u{feff}').trim().split(':').collect::<Vec<_>>()[..] {
        [LABEL, VERSION, digits] => {
            FromHex::from_hex(digits).map(Key).map_err(|_| refuse("it is damaged"))
        }
        [LABEL, version, ..] if version != VERSION && version.parse::<u32>().is_ok() => {
            Err(refuse("its format needs a newer Clathra"))
        }
        _ => Err(refuse("it is not a storage key").help(help)),
    }
}

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    fill_randomly(&mut bytes);
    bytes
}

pub fn fill_randomly(mut into: &mut [u8]) {
    while !into.is_empty() {
        let count = retry_on_intr(|| getrandom(&mut *into, GetRandomFlags::empty()));
        into = &mut into[count.expect("the host has randomness")..];
    }
}

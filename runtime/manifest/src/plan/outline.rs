//! Takes a snapshot for each `stat` and `list` mount, so that the sandbox needs no host access for it.

use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use libos_base::abi::time::Timespec;
use libos_base::policy::Outline;
use rustix::fs::FileType;
use rustix::process::geteuid;

use crate::paths::to_bytes;

const MAX_NAMES: usize = 100_000;

pub fn of(host: &Path, with_names: bool) -> io::Result<Outline> {
    let file = host.metadata()?;
    Ok(Outline {
        mode: file.mode(),
        is_users: file.uid() == geteuid().as_raw(),
        size: file.size(),
        modified: Timespec { seconds: file.mtime(), nanos: file.mtime_nsec() },
        names: if with_names { names(host)? } else { Vec::new() },
    })
}

fn names(directory: &Path) -> io::Result<Vec<(Vec<u8>, u32)>> {
    let entries = fs::read_dir(directory)?.take(MAX_NAMES + 1).collect::<io::Result<Vec<_>>>()?;
    if entries.len() > MAX_NAMES {
        return Err(io::Error::other(format!("it has more than {MAX_NAMES} names")));
    }
    Ok(entries.iter().map(|entry| (to_bytes(entry.file_name()), kind_bits(entry))).collect())
}

/// A listing tells the common kinds. The others cost a call each.
fn kind_bits(entry: &DirEntry) -> u32 {
    match entry.file_type() {
        Ok(kind) if kind.is_file() => FileType::RegularFile.as_raw_mode(),
        Ok(kind) if kind.is_dir() => FileType::Directory.as_raw_mode(),
        _ => entry.metadata().map_or(0, |file| FileType::from_raw_mode(file.mode()).as_raw_mode()),
    }
}

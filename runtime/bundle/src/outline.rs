//! The encoding of a `list` or `stat` mount in a bundle.

use libos_base::abi::fs::FileKind;
use libos_base::abi::time::Timespec;
use libos_base::policy::Outline;
use libos_base::protected::is_name;

/// For all such mounts together, which are read at each start.
pub const MAX_BYTES: u64 = 64 << 20;

/// The order of names and the size of a directory depend on the file system, and are not kept.
pub fn encode(Outline { mode, size, names, .. }: &Outline) -> Vec<u8> {
    let size = if FileKind::of_mode(*mode) == FileKind::Directory { 0 } else { *size };
    let mut names: Vec<_> = names.iter().collect();
    names.sort();
    let mut bytes = [&mode.to_le_bytes()[..], &size.to_le_bytes()].concat();
    for (name, mode) in names {
        bytes.extend([&mode.to_le_bytes()[..], name, &[0]].concat());
    }
    bytes
}

pub fn decode(bytes: &[u8], seconds: i64) -> Option<Outline> {
    let (mode, rest) = bytes.split_first_chunk()?;
    let (size, mut rest) = rest.split_first_chunk()?;
    let mut names = Vec::new();
    while !rest.is_empty() {
        let (mode, after) = rest.split_first_chunk()?;
        let name = &after[..after.iter().position(|&byte| byte == 0)?];
        names.push((is_name(name).then(|| name.into())?, u32::from_le_bytes(*mode)));
        rest = &after[name.len() + 1..];
    }
    let (mode, size) = (u32::from_le_bytes(*mode), u64::from_le_bytes(*size));
    Some(Outline { mode, is_users: true, size, modified: Timespec { seconds, nanos: 0 }, names })
}

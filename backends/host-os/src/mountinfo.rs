//! The host's mount table, from `/proc/self/mountinfo`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// A line of the host's table of mounts.
pub struct HostMount {
    /// What part of the file system is mounted.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub options: String,
}

pub fn host_mounts() -> Vec<HostMount> {
    let parse = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        let (root, point) = (unescape(fields.nth(3)?), unescape(fields.next()?));
        let mut rest = fields.skip_while(|field| *field != b"-").map(String::from_utf8_lossy);
        Some(HostMount { root, point, kind: rest.nth(1)?.into(), options: rest.nth(1)?.into() })
    };
    let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
    table.split(|&byte| byte == b'\n').filter_map(parse).collect()
}

/// The table writes a blank or a backslash as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        path.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

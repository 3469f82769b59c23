//! The line that a guest writes in order to split: see `docs/splitting.md`.
//!
//! It must come whole, in one write, so that half a request can never pass for one.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::str::FromStr;

use crate::abi::fs::Fd;
use crate::abi::{Errno, Result};
use crate::fs::File;
use crate::guest::Source;
use crate::policy::{Grant, Subset};
use crate::process::Task;

const MAX_LENGTH: usize = 32 << 10;

#[derive(Default)]
pub struct Request {
    pub subset: Subset,
    pub kept: Vec<Arc<File>>,
    /// The words after `--`.
    pub command: Vec<Vec<u8>>,
}

impl Request {
    pub fn read(task: &Task, from: &mut Source<'_>) -> Result<Self> {
        if from.remaining() > MAX_LENGTH {
            return Err(Errno::TOOBIG);
        }
        let text = from.read_to_vec(MAX_LENGTH)?;
        let line = text.strip_suffix(b"\n").filter(|line| !line.contains(&b'\n'));
        let mut words =
            line.ok_or(Errno::INVAL)?.split(u8::is_ascii_whitespace).filter(|it| !it.is_empty());
        let mut request = Self::default();
        words
            .by_ref()
            .take_while(|&word| word != b"--")
            .try_for_each(|word| request.add(task, word))?;
        request.command = words.map(unescape).collect::<Result<_>>()?;
        Ok(request)
    }

    fn add(&mut self, task: &Task, word: &[u8]) -> Result {
        let (key, value) =
            word.split_at(word.iter().position(|&it| it == b'=').ok_or(Errno::INVAL)?);
        let (value, Subset { grants, network, limits, .. }) =
            (&unescape(&value[1..])?[..], &mut self.subset);
        match key {
            b"ro" | b"rw" => {
                let dentry = task.lookup(Fd::CWD, value, true)?;
                dentry.check_alive()?;
                grants.push(Grant { path: dentry.path_to(b""), writable: key == b"rw" });
            }
            b"listen" => network.listen.push(parse(value)?),
            b"connect" => network.connect.push(parse(value)?),
            b"keep" => self.kept.push(task.file(Fd(parse(value)?))?),
            b"memory" => limits.memory = Some(size(value)?),
            b"processes" => limits.processes = Some(parse::<core::num::NonZeroU32>(value)?.get()),
            _ => return Err(Errno::INVAL),
        }
        Ok(())
    }
}

fn parse<T: FromStr>(text: &[u8]) -> Result<T> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or(Errno::INVAL)
}

/// A number of bytes, perhaps with `K`, `M` or `G` after it.
fn size(text: &[u8]) -> Result<u64> {
    let (digits, shift) = match text {
        [digits @ .., b'K'] => (digits, 10),
        [digits @ .., b'M'] => (digits, 20),
        [digits @ .., b'G'] => (digits, 30),
        digits => (digits, 0),
    };
    parse::<u64>(digits)?.checked_mul(1 << shift).ok_or(Errno::INVAL)
}

/// A backslash and three octal digits stand for a byte, as in `/proc/mounts`.
fn unescape(word: &[u8]) -> Result<Vec<u8>> {
    let mut parts = word.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let [high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] = part else {
            return Err(Errno::INVAL);
        };
        bytes.push((high & 7) << 6 | (middle & 7) << 3 | low & 7);
        bytes.extend_from_slice(rest);
    }
    if bytes.contains(&0) { Err(Errno::INVAL) } else { Ok(bytes) }
}

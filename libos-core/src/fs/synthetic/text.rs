//! Files whose contents are produced when they are read, like Linux's `seq_file`.
//!
//! A read at the start takes a new snapshot, and later reads go on in it. So a reader with a small
//! buffer sees one moment, and one that rewinds sees the next.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::{Node, Subject};
use crate::abi::fs::Whence;
use crate::abi::memory::PAGE_SIZE;
use crate::abi::{Errno, Result};
use crate::checkpoint::{CheckpointResult, Saver};
use crate::fs::saved::FileState;
use crate::fs::{File, FileOps, Io, Seeking};
use crate::guest::{Sink, Source};
use crate::process::Task;
use crate::sync::Mutex;

/// The contents of a file, which need not be UTF-8. `write!` to it cannot fail.
#[derive(Default)]
pub struct Text(Vec<u8>);

impl Text {
    pub fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) {
        let _ = fmt::write(self, arguments);
    }

    /// Adds one line. It gives a `Result` so that it can be all there is to a file.
    pub fn line(&mut self, line: impl fmt::Display) -> Result {
        writeln!(self, "{line}");
        Ok(())
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Adds a guest's text, with each of the `special` bytes as a backslash and three octal digits.
    pub fn push_escaped(&mut self, bytes: &[u8], special: &[u8]) {
        for byte in bytes {
            if special.contains(byte) { write!(self, "\\{byte:03o}") } else { self.0.push(*byte) }
        }
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push(text.as_bytes());
        Ok(())
    }
}

pub(super) struct TextFile<S: 'static> {
    node: &'static Node<S>,
    subject: S,
    snapshot: Mutex<Option<Text>>,
    /// Under no lock, because a file in `fdinfo` may be asked to show its own position.
    position: AtomicU64,
}

impl<S: Subject> TextFile<S> {
    pub fn new(node: &'static Node<S>, subject: S) -> Self {
        Self { node, subject, snapshot: Mutex::new(None), position: 0.into() }
    }

    fn produce(&self, task: &Task) -> Result<Text> {
        let mut text = Text::default();
        match self.node {
            Node::Line(line) => text.line(line),
            Node::Number(number) => text.line(number),
            Node::Text(show) | Node::Setting(show, _) => show(task, self.subject, &mut text),
            _ => Err(Errno::INVAL),
        }?;
        Ok(text)
    }
}

impl<S: Subject> FileOps for TextFile<S> {
    fn save(&self, _: &mut Saver<'_>, file: &Arc<File>) -> CheckpointResult<FileState> {
        Ok(FileState::reopened(file))
    }

    fn seeking(&self) -> Seeking {
        Seeking::Own
    }

    fn read(&self, io: &mut Io<'_>, into: &mut Sink<'_>) -> Result<usize> {
        let mut snapshot = self.snapshot.lock();
        let offset = io.offset.unwrap_or_else(|| self.position.load(Relaxed));
        let Text(bytes) = match &mut *snapshot {
            Some(text) if offset > 0 => text,
            stale => stale.insert(self.produce(io.task)?),
        };
        let count = into.write(bytes.get(offset as usize..).unwrap_or_default())?;
        if io.offset.is_none() {
            self.position.store(offset + count as u64, Relaxed);
        }
        Ok(count)
    }

    fn write(&self, io: &mut Io<'_>, from: &mut Source<'_>) -> Result<usize> {
        let Node::Setting(_, store) = self.node else { return Err(Errno::INVAL) };
        let length = from.remaining();
        store(io.task, self.subject, &from.read_to_vec(PAGE_SIZE as usize)?)?;
        Ok(length)
    }

    fn seek(&self, offset: i64, whence: Whence) -> Result<u64> {
        let target = match whence {
            Whence::Start => Some(offset),
            Whence::Current => (self.position.load(Relaxed) as i64).checked_add(offset),
            _ => None,
        };
        let target = target.and_then(|target| target.try_into().ok()).ok_or(Errno::INVAL)?;
        self.position.store(target, Relaxed);
        Ok(target)
    }
}

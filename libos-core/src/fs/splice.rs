//! `splice` and `sendfile`, like Linux's `fs/splice.c`, but through a buffer of the kernel's.
//!
//! No byte is lost when the output takes only part: a file that can seek is read at an offset, a
//! pipe lends its bytes, and any other input is read only for a pipe that has room.

use alloc::vec;

use super::File;
use crate::abi::fs::{OpenFlags, Whence};
use crate::abi::poll::Events;
use crate::abi::signal::Signal;
use crate::abi::{Errno, Result};
use crate::ipc::pipe::End;
use crate::process::Task;

/// The most that is moved in one step.
const CHUNK: usize = 128 * 1024;

/// One side of a transfer.
pub struct Side<'a> {
    pub file: &'a File,
    /// Where the next byte is. With none, at the file's position.
    pub offset: Option<u64>,
    /// The call does not wait for this side, whatever the file's own flags.
    pub nonblocking: bool,
}

impl<'a> Side<'a> {
    pub fn new(file: &'a File, offset: Option<u64>) -> Self {
        Self { file, offset, nonblocking: file.flags().contains(OpenFlags::NONBLOCK) }
    }

    pub fn position(&self) -> Result<u64> {
        self.offset.map_or_else(|| self.file.seek(0, Whence::Current), Ok)
    }

    /// Repeats `attempt` while it gives `EAGAIN`, if this side may be waited for.
    pub fn persist<T>(
        &self,
        task: &Task,
        wanted: Events,
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        if self.nonblocking {
            return attempt();
        }
        task.retry(|| self.file.ops.sources(task).unwrap_or_default(), wanted, None, attempt)
    }

    fn write(&mut self, task: &Task, bytes: &[u8], nonblocking: bool) -> Result<usize> {
        let extra = if nonblocking { OpenFlags::NONBLOCK } else { OpenFlags::empty() };
        let count = self.file.write(task, &mut bytes.into(), self.offset, extra)?;
        self.advance(count);
        Ok(count)
    }

    fn advance(&mut self, count: usize) {
        self.offset = self.offset.map(|offset| offset + count as u64);
    }
}

/// Moves at most `length` bytes out of a file that can seek.
pub fn from_seekable(
    task: &Task,
    input: &mut Side<'_>,
    output: &mut Side<'_>,
    length: usize,
) -> Result<usize> {
    let start = input.position()?;
    let mut buffer = vec![0; length.min(CHUNK)];
    let mut done = 0;
    while done < length && (done == 0 || !task.interrupted()) {
        let chunk = &mut buffer[..(length - done).min(CHUNK)];
        let step = match input.file.read_at(task, chunk, start + done as u64) {
            Ok(count @ 1..) => output.write(task, &chunk[..count], output.nonblocking),
            nothing => nothing,
        };
        done += if done == 0 { step? } else { step.unwrap_or(0) };
        if step != Ok(chunk.len()) {
            break;
        }
    }
    if input.offset.is_none() {
        input.file.seek((start + done as u64) as i64, Whence::Start)?;
    }
    input.advance(done);
    Ok(done)
}

/// Moves at most `length` bytes out of `pipe`, which is `input`; or with `keep`, copies them.
pub fn from_pipe(
    task: &Task,
    (input, pipe): (&Side<'_>, &End),
    output: &mut Side<'_>,
    length: usize,
    keep: bool,
) -> Result<usize> {
    let waited_for = Side { ..*output };
    // The outer error is the output's, and only that one is a reason to wait for the output.
    waited_for.persist(task, Events::OUT, || {
        let loan = match input.persist(task, Events::IN, || pipe.lend(length.min(CHUNK))) {
            Ok(Some(loan)) => loan,
            nothing => return Ok(nothing.map(|_| 0)),
        };
        let count = output.write(task, loan.bytes(), true)?;
        loan.settle(if keep { 0 } else { count });
        Ok(Ok(count))
    })?
}

/// Moves at most `length` bytes into `pipe`, which is `output`, from anything but a pipe.
pub fn into_pipe(
    task: &Task,
    input: &mut Side<'_>,
    (output, pipe): (&Side<'_>, &End),
    length: usize,
) -> Result<usize> {
    let mut transfer = || {
        let room = output.persist(task, Events::OUT, || pipe.room())?;
        let buffer = &mut vec![0; length.min(room).min(CHUNK)][..];
        let count = input.file.read(task, &mut buffer.into(), input.offset, OpenFlags::empty())?;
        pipe.force(&buffer[..count]).inspect(|&count| input.advance(count))
    };
    transfer().inspect_err(|&error| {
        if error == Errno::PIPE {
            task.raise(Signal::PIPE);
        }
    })
}

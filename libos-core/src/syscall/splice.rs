//! `sendfile`, `splice`, `tee`, `vmsplice` and `copy_file_range`.

use alloc::sync::Arc;

use super::argument::known;
use super::read_write::unsigned;
use crate::abi::fs::{Fd, FileKind, OpenFlags};
use crate::abi::poll::Events;
use crate::abi::{Errno, Result};
use crate::fs::splice::{Side, from_pipe, from_seekable, into_pipe};
use crate::fs::{File, Seeking};
use crate::guest::{MAX_TRANSFER, Ptr, Sink, Source};
use crate::ipc::pipe::End;
use crate::pal::Span;
use crate::process::Task;

calls! {
    sendfile: Full,
    copy_file_range: Full,
    splice: Partial("From a pipe of the host's, it goes only to a pipe of the sandbox's."),
    tee: Partial("Not from a pipe of the host's."),
    vmsplice: Partial("Pages are copied, never given."),
}

bitflags::bitflags! {
    /// `SPLICE_F_*`
    #[derive(Clone, Copy)]
    struct SpliceFlags: u32 {
        const MOVE = 1;
        const NONBLOCK = 2;
        const MORE = 4;
        const GIFT = 8;
    }
}

flag_arguments!(SpliceFlags);

/// The files at two descriptors, of which the first can be read and the second written.
fn files(task: &Task, input: Fd, output: Fd) -> Result<[Arc<File>; 2]> {
    let (input, output) = (task.file(input)?, task.file(output)?);
    if input.flags().readable() && output.flags().writable() {
        Ok([input, output])
    } else {
        Err(Errno::BADF)
    }
}

/// `file` as one side of a transfer, from the offset at `place` if there is one.
fn side(file: &File, place: Ptr<i64>) -> Result<Side<'_>> {
    if !place.is_null() && file.ops.seeking() == Seeking::Stream {
        return Err(Errno::SPIPE);
    }
    Ok(Side::new(file, place.read_optional()?.map(unsigned).transpose()?))
}

fn store_offset(side: &Side<'_>, place: Ptr<i64>) -> Result {
    side.offset.map_or(Ok(()), |offset| place.write(&(offset as i64)))
}

fn is_pipe(file: &File) -> bool {
    file.dentry.kind == FileKind::Fifo
}

/// Whether a file has bytes to move. An `eventfd` and its like have only records.
fn is_spliceable(file: &File) -> bool {
    !matches!(file.dentry.kind, FileKind::Directory | FileKind::Unknown)
}

/// Moves bytes in whichever way suits the two files.
fn transfer(
    task: &Task,
    input: &mut Side<'_>,
    output: &mut Side<'_>,
    length: usize,
) -> Result<usize> {
    let (from, to) = (input.file, output.file);
    let appends = to.flags().contains(OpenFlags::APPEND) && !is_pipe(to);
    if !is_spliceable(from) || !is_spliceable(to) || appends {
        return Err(Errno::INVAL);
    }
    let length = length.min(MAX_TRANSFER as usize);
    match (from.downcast::<End>(), to.downcast::<End>()) {
        (Some(from), Some(to)) if from.is_same_pipe(to) => Err(Errno::INVAL),
        (Some(pipe), _) => from_pipe(task, (input, pipe), output, length, false),
        (None, Some(pipe)) => into_pipe(task, input, (output, pipe), length),
        _ if from.ops.seeking() == Seeking::Stream => Err(Errno::INVAL),
        _ => from_seekable(task, input, output, length),
    }
}

fn sendfile(task: &Task, output: Fd, input: Fd, offset: Ptr<i64>, length: i64) -> Result<usize> {
    let [input, output] = files(task, input, output)?;
    let mut from = side(&input, offset)?;
    if is_pipe(&input) {
        return Err(Errno::INVAL);
    }
    let count =
        transfer(task, &mut from, &mut Side::new(&output, None), unsigned(length)? as usize)?;
    store_offset(&from, offset).map(|()| count)
}

/// Makes the pipes of a transfer non-blocking, if `flags` or either pipe is.
fn spread_nonblocking(sides: [&mut Side<'_>; 2], flags: SpliceFlags) {
    let nonblocking = flags.contains(SpliceFlags::NONBLOCK)
        || sides.iter().any(|side| is_pipe(side.file) && side.nonblocking);
    for side in sides.into_iter().filter(|side| is_pipe(side.file)) {
        side.nonblocking = nonblocking;
    }
}

fn splice(
    task: &Task,
    input: Fd,
    input_offset: Ptr<i64>,
    output: Fd,
    output_offset: Ptr<i64>,
    length: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    if length == 0 {
        return Ok(0);
    }
    known(flags)?;
    let [input, output] = files(task, input, output)?;
    let (mut from, mut to) = (side(&input, input_offset)?, side(&output, output_offset)?);
    if !is_pipe(&input) && !is_pipe(&output) {
        return Err(Errno::INVAL);
    }
    spread_nonblocking([&mut from, &mut to], flags);
    let count = transfer(task, &mut from, &mut to, length)?;
    store_offset(&from, input_offset).and(store_offset(&to, output_offset)).map(|()| count)
}

fn tee(task: &Task, input: Fd, output: Fd, length: usize, flags: SpliceFlags) -> Result<usize> {
    known(flags)?;
    if length == 0 {
        return Ok(0);
    }
    let [input, output] = files(task, input, output)?;
    let pipe = input.downcast::<End>().filter(|_| is_pipe(&output)).ok_or(Errno::INVAL)?;
    if output.downcast::<End>().is_some_and(|other| other.is_same_pipe(pipe)) {
        return Err(Errno::INVAL);
    }
    let (mut from, mut to) = (Side::new(&input, None), Side::new(&output, None));
    spread_nonblocking([&mut from, &mut to], flags);
    from_pipe(task, (&from, pipe), &mut to, length, true)
}

fn vmsplice(
    task: &Task,
    fd: Fd,
    spans: Ptr<Span>,
    count: usize,
    flags: SpliceFlags,
) -> Result<usize> {
    known(flags)?;
    let file = task.file(fd)?;
    let (mut source, mut sink) = (Source::vector(spans, count)?, Sink::vector(spans, count)?);
    if source.remaining() > 0 && !is_pipe(&file) {
        return Err(Errno::BADF);
    }
    let mut pipe = Side::new(&file, None);
    pipe.nonblocking |= flags.contains(SpliceFlags::NONBLOCK);
    if file.flags().writable() {
        pipe.persist(task, Events::OUT, || file.write(task, &mut source, None, OpenFlags::NONBLOCK))
    } else {
        pipe.persist(task, Events::IN, || file.read(task, &mut sink, None, OpenFlags::NONBLOCK))
    }
}

fn copy_file_range(
    task: &Task,
    input: Fd,
    input_offset: Ptr<i64>,
    output: Fd,
    output_offset: Ptr<i64>,
    length: u64,
    flags: u32,
) -> Result<usize> {
    let either = [task.file(input)?, task.file(output)?];
    if flags == 0 && either.iter().any(|file| file.dentry.is_directory()) {
        return Err(Errno::ISDIR);
    }
    if flags != 0 || !either.iter().all(|file| file.is_regular()) {
        return Err(Errno::INVAL);
    }
    let [input, output] = files(task, input, output)?;
    if output.flags().contains(OpenFlags::APPEND) {
        return Err(Errno::BADF);
    }
    let (mut from, mut to) = (side(&input, input_offset)?, side(&output, output_offset)?);
    let (source, target) = (from.position()?, to.position()?);
    source.max(target).checked_add(length).ok_or(Errno::OVERFLOW)?;
    let size = input.metadata()?.size;
    let length = length.min(size.saturating_sub(source)).min(MAX_TRANSFER);
    if target + length > i64::MAX as u64 {
        return Err(Errno::FBIG);
    }
    if input.dentry.inode.id() == output.dentry.inode.id() && source.abs_diff(target) < length {
        return Err(Errno::INVAL);
    }
    // The size of a file in `/proc` says nothing of its contents, so there the caller must read.
    if size == 0 && input.read_at(task, &mut [0], source)? > 0 && input.metadata()?.size == 0 {
        return Err(Errno::XDEV);
    }
    let count = from_seekable(task, &mut from, &mut to, length as usize)?;
    store_offset(&from, input_offset).and(store_offset(&to, output_offset)).map(|()| count)
}

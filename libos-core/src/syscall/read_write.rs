//! `read`, `write`, `lseek`, `fsync` and `fallocate`, with their vectored and positioned forms.

use linux_raw_sys::general as linux;

use super::argument::known;
use crate::abi::fs::{Fd, FileKind, OpenFlags, Whence};
use crate::abi::inotify::InotifyMask;
use crate::abi::{Errno, Result};
use crate::fs::{File, Seeking};
use crate::guest::{Ptr, Sink, Source};
use crate::pal::Span;
use crate::process::Task;

calls! {
    read: Full,
    write: Full,
    pread64: Full,
    pwrite64: Full,
    readv: Full,
    writev: Full,
    preadv: Full,
    pwritev: Full,
    preadv2: Partial("`RWF_NOWAIT` is `EOPNOTSUPP` on a file that can seek."),
    pwritev2: Partial("`RWF_NOWAIT` is `EOPNOTSUPP` on a file that can seek."),
    lseek: Full,
    fsync: Full,
    fdatasync: Full,
    sync_file_range: Partial("Waiting for a range writes out the whole file."),
    fallocate: Full,
    fadvise64: Partial("The advice is checked, and not acted on."),
    readahead: Partial("The advice is checked, and not acted on."),
}

bitflags::bitflags! {
    /// `RWF_*`
    #[derive(Clone, Copy)]
    pub(super) struct TransferFlags: u32 {
        const HIPRI = 1;
        const DSYNC = 2;
        const SYNC = 4;
        const NOWAIT = 8;
        const APPEND = 16;
    }

    /// `SYNC_FILE_RANGE_*`
    #[derive(Clone, Copy)]
    struct SyncFlags: u32 {
        const WAIT_BEFORE = linux::SYNC_FILE_RANGE_WAIT_BEFORE;
        const WRITE = linux::SYNC_FILE_RANGE_WRITE;
        const WAIT_AFTER = linux::SYNC_FILE_RANGE_WAIT_AFTER;
    }
}

flag_arguments!(SyncFlags, TransferFlags);

impl TransferFlags {
    /// The flags that these add to those of `file`.
    pub(super) fn for_file(self, file: &File) -> Result<OpenFlags> {
        known(self).map_err(|_| Errno::OPNOTSUPP)?;
        if self.contains(Self::NOWAIT) && file.ops.seeking() != Seeking::Stream {
            return Err(Errno::OPNOTSUPP);
        }
        let mut flags = OpenFlags::empty();
        flags.set(OpenFlags::NONBLOCK, self.contains(Self::NOWAIT));
        flags.set(OpenFlags::APPEND, self.contains(Self::APPEND));
        Ok(flags)
    }

    pub(super) fn write(
        self,
        task: &Task,
        file: &File,
        from: &mut Source<'_>,
        offset: Option<u64>,
    ) -> Result<usize> {
        let written = file.write(task, from, offset, self.for_file(file)?)?;
        if self.intersects(Self::SYNC | Self::DSYNC) && file.is_regular() {
            file.ops.sync(!self.contains(Self::SYNC))?;
        }
        Ok(written)
    }
}

/// An offset or a length, which must not be negative.
pub(super) fn unsigned(value: i64) -> Result<u64> {
    value.try_into().map_err(|_| Errno::INVAL)
}

/// A buffer's length. One that no address space could hold is a bad buffer.
fn length(count: usize) -> Result<usize> {
    if count <= isize::MAX as usize { Ok(count) } else { Err(Errno::FAULT) }
}

fn read(task: &Task, fd: Fd, buffer: Ptr<u8>, count: usize) -> Result<usize> {
    task.file(fd)?.read(task, &mut Sink::guest(buffer, length(count)?), None, OpenFlags::empty())
}

fn write(task: &Task, fd: Fd, buffer: Ptr<u8>, count: usize) -> Result<usize> {
    task.file(fd)?.write(task, &mut Source::guest(buffer, length(count)?), None, OpenFlags::empty())
}

fn pread64(task: &Task, fd: Fd, buffer: Ptr<u8>, count: usize, offset: i64) -> Result<usize> {
    let offset = Some(unsigned(offset)?);
    task.file(fd)?.read(task, &mut Sink::guest(buffer, length(count)?), offset, OpenFlags::empty())
}

fn pwrite64(task: &Task, fd: Fd, buffer: Ptr<u8>, count: usize, offset: i64) -> Result<usize> {
    let offset = Some(unsigned(offset)?);
    let file = task.file(fd)?;
    file.write(task, &mut Source::guest(buffer, length(count)?), offset, OpenFlags::empty())
}

fn readv(task: &Task, fd: Fd, spans: Ptr<Span>, count: usize) -> Result<usize> {
    preadv2(task, fd, spans, count, -1, 0, TransferFlags::empty())
}

fn writev(task: &Task, fd: Fd, spans: Ptr<Span>, count: usize) -> Result<usize> {
    pwritev2(task, fd, spans, count, -1, 0, TransferFlags::empty())
}

fn preadv(task: &Task, fd: Fd, spans: Ptr<Span>, count: usize, offset: i64) -> Result<usize> {
    unsigned(offset)?;
    preadv2(task, fd, spans, count, offset, 0, TransferFlags::empty())
}

fn pwritev(task: &Task, fd: Fd, spans: Ptr<Span>, count: usize, offset: i64) -> Result<usize> {
    unsigned(offset)?;
    pwritev2(task, fd, spans, count, offset, 0, TransferFlags::empty())
}

/// An offset, or -1 for the file's position.
fn optional_offset(offset: i64) -> Result<Option<u64>> {
    (offset != -1).then(|| unsigned(offset)).transpose()
}

fn preadv2(
    task: &Task,
    fd: Fd,
    spans: Ptr<Span>,
    count: usize,
    offset: i64,
    _offset_high: u64,
    flags: TransferFlags,
) -> Result<usize> {
    let offset = optional_offset(offset)?;
    let file = task.file(fd)?;
    file.read(task, &mut Sink::vector(spans, count)?, offset, flags.for_file(&file)?)
}

fn pwritev2(
    task: &Task,
    fd: Fd,
    spans: Ptr<Span>,
    count: usize,
    offset: i64,
    _offset_high: u64,
    flags: TransferFlags,
) -> Result<usize> {
    let offset = optional_offset(offset)?;
    let file = task.file(fd)?;
    flags.write(task, &file, &mut Source::vector(spans, count)?, offset)
}

fn lseek(task: &Task, fd: Fd, offset: i64, whence: u32) -> Result<u64> {
    task.file(fd)?.seek(offset, Whence::try_from(whence)?)
}

fn fsync(task: &Task, fd: Fd) -> Result {
    task.file(fd)?.ops.sync(false)
}

fn fdatasync(task: &Task, fd: Fd) -> Result {
    task.file(fd)?.ops.sync(true)
}

fn sync_file_range(task: &Task, fd: Fd, offset: i64, length: i64, flags: SyncFlags) -> Result {
    let file = task.file(fd)?;
    known(flags)?;
    unsigned(unsigned(offset)?.wrapping_add(unsigned(length)?) as i64)?;
    if !file.is_regular() && !file.dentry.is_directory() {
        return Err(Errno::SPIPE);
    }
    // Only this flag promises anything. The host starts writing when it sees fit.
    if flags.contains(SyncFlags::WAIT_AFTER) { file.ops.sync(true) } else { Ok(()) }
}

fn fallocate(task: &Task, fd: Fd, mode: u32, offset: i64, length: i64) -> Result {
    let file = task.file(fd)?;
    if offset < 0 || length <= 0 {
        return Err(Errno::INVAL);
    }
    let keeps_size = mode & linux::FALLOC_FL_KEEP_SIZE != 0;
    let may_grow = match (mode & !linux::FALLOC_FL_KEEP_SIZE, keeps_size) {
        (0 | linux::FALLOC_FL_ZERO_RANGE | linux::FALLOC_FL_UNSHARE_RANGE, _) => !keeps_size,
        (linux::FALLOC_FL_PUNCH_HOLE, true) => false,
        (linux::FALLOC_FL_COLLAPSE_RANGE | linux::FALLOC_FL_INSERT_RANGE, false) => false,
        _ => return Err(Errno::OPNOTSUPP),
    };
    if !file.flags().writable() {
        return Err(Errno::BADF);
    }
    match file.dentry.kind {
        FileKind::Regular => {}
        FileKind::Fifo => return Err(Errno::SPIPE),
        _ => return Err(Errno::NODEV),
    }
    let end = offset.checked_add(length).ok_or(Errno::FBIG)? as u64;
    if may_grow && end > file.metadata()?.size {
        task.permit_file_size(end)?;
    }
    file.ops.allocate(mode, offset as u64, length as u64)?;
    file.dentry.notify(InotifyMask::MODIFY);
    Ok(())
}

fn fadvise64(task: &Task, fd: Fd, _offset: i64, length: i64, advice: u32) -> Result {
    if task.file(fd)?.dentry.kind == FileKind::Fifo {
        return Err(Errno::SPIPE);
    }
    if length < 0 || advice > linux::POSIX_FADV_NOREUSE { Err(Errno::INVAL) } else { Ok(()) }
}

fn readahead(task: &Task, fd: Fd, _offset: i64, _count: usize) -> Result {
    let file = task.file(fd)?;
    if !file.flags().readable() {
        return Err(Errno::BADF);
    }
    if file.is_regular() { Ok(()) } else { Err(Errno::INVAL) }
}

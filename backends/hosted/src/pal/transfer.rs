//! `preadv2(2)` and `pwritev2(2)`, such that every wait can be interrupted and no `SIGPIPE` reaches
//! the embedder.
//!
//! Others may share a stream's description, so its flags are never changed. Whoever would wait for
//! one parks until it is ready instead.

use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;
use std::{mem, ptr};

use libc::iovec;
use libos_base::abi::poll::Events;
use libos_base::pal::{Input, Output, Polled, Position, RawHandle, Span};
use rustix::fs::{FileType, OFlags, fcntl_getfl, fstat};
use rustix::io::{Errno, Result};

use super::syscall::length;
use super::{scope, threads};

const _: () =
    assert!(size_of::<Span>() == size_of::<iovec>(), "the host must have 64-bit pointers");

/// As an offset: the descriptor's own position.
const CURRENT: i64 = -1;

fn span(bytes: *const [u8]) -> Span {
    Span { address: bytes.expose_provenance() as u64, length: bytes.len() as u64 }
}

/// Calls `transfer` with an `iovec` array for the bytes.
pub fn with_input<T>(from: Input<'_>, transfer: impl FnOnce(&[Span]) -> Result<T>) -> Result<T> {
    match from {
        Input::Kernel(bytes) => transfer(&[span(bytes)]),
        Input::Guest(spans) if scope::is_system_call() => transfer(&spans),
        Input::Guest(_) => Err(Errno::FAULT),
    }
}

/// Calls `transfer` with an `iovec` array for the room.
pub fn with_output<T>(into: Output<'_>, transfer: impl FnOnce(&[Span]) -> Result<T>) -> Result<T> {
    match into {
        Output::Kernel(room) => transfer(&[span(ptr::from_mut(room))]),
        Output::Guest(spans) => with_input(Input::Guest(spans), transfer),
    }
}

pub fn read(file: BorrowedFd<'_>, into: Output<'_>, offset: Option<u64>) -> Result<usize> {
    with_output(into, |spans| {
        if offset.is_none() && spans.iter().any(|span| span.length > 0) {
            wait_until(file, Events::IN)?;
        }
        let (list, count) = (spans.as_ptr().cast(), spans.len() as i32);
        let offset = offset.map_or(Ok(CURRENT), explicit)?;
        // SAFETY: the spans are the guest's, or room that the caller has lent.
        length(unsafe { libc::preadv2(file.as_raw_fd(), list, count, offset, 0) })
    })
}

pub fn write(file: BorrowedFd<'_>, from: Input<'_>, position: Position) -> Result<usize> {
    with_input(from, |spans| match position {
        Position::At(offset) => pwritev(file, spans, explicit(offset)?, 0),
        Position::End => pwritev(file, spans, CURRENT, libc::RWF_APPEND),
        Position::Current => match FileType::from_raw_mode(fstat(file)?.st_mode) {
            FileType::RegularFile | FileType::BlockDevice => pwritev(file, spans, CURRENT, 0),
            FileType::CharacterDevice => write_stream(file, spans),
            _ => write_without_sigpipe(file, spans),
        },
    })
}

/// An offset that cannot be mistaken for [`CURRENT`].
fn explicit(offset: u64) -> Result<i64> {
    offset.try_into().or(Err(Errno::INVAL))
}

fn pwritev(file: BorrowedFd<'_>, spans: &[Span], offset: i64, flags: i32) -> Result<usize> {
    let (list, count) = (spans.as_ptr().cast(), spans.len() as i32);
    // SAFETY: the host only reads the spans.
    length(unsafe { libc::pwritev2(file.as_raw_fd(), list, count, offset, flags) })
}

fn write_stream(file: BorrowedFd<'_>, spans: &[Span]) -> Result<usize> {
    match pwritev(file, spans, CURRENT, libc::RWF_NOWAIT) {
        Err(Errno::AGAIN | Errno::OPNOTSUPP) => wait_until(file, Events::OUT)?,
        outcome => return outcome,
    }
    // Readiness promises room for no more than this.
    let mut room = libc::PIPE_BUF as u64;
    let fit = |&Span { address, length }: &Span| {
        let length = length.min(room);
        room -= length;
        Span { address, length }
    };
    pwritev(file, &spans.iter().map(fit).collect::<Vec<_>>(), CURRENT, 0)
}

/// Returns once a transfer would not wait, or with `EINTR`.
fn wait_until(file: BorrowedFd<'_>, wanted: Events) -> Result<()> {
    let handle = RawHandle(file.as_raw_fd() as u32);
    let mut polled = [Polled { handle, wanted, ready: Events::empty() }];
    threads::poll(&mut polled, Some(Duration::ZERO));
    if !polled[0].ready.is_empty() || fcntl_getfl(file)?.contains(OFlags::NONBLOCK) {
        return Ok(());
    }
    threads::park(&mut polled, None);
    if polled[0].ready.is_empty() { Err(Errno::INTR) } else { Ok(()) }
}

/// Writes with `SIGPIPE` blocked in this thread, and takes back any that it has raised.
fn write_without_sigpipe(file: BorrowedFd<'_>, spans: &[Span]) -> Result<usize> {
    let whole = spans.iter().map(|span| span.length as usize).sum();
    // SAFETY: all zeros is a valid set or time, and every pointer is valid for its call.
    unsafe {
        let [mut only, mut before, mut pending] = [mem::zeroed::<libc::sigset_t>(); 3];
        libc::sigaddset(&raw mut only, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &only, &raw mut before);
        // One that is pending already is the embedder's, and would absorb ours.
        let was_pending = libc::sigismember(&before, libc::SIGPIPE) == 1
            && libc::sigpending(&raw mut pending) == 0
            && libc::sigismember(&pending, libc::SIGPIPE) == 1;
        let outcome = write_stream(file, spans);
        // A reader that leaves in mid-write raises it too.
        if outcome != Ok(whole) && !was_pending {
            libc::sigtimedwait(&only, ptr::null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        outcome
    }
}

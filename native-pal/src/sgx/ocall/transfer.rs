//! The `Read` and `Write` OCALLs: scatter-gather copies between an object and the kernel's or a
//! guest's buffers.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;
use core::net::SocketAddr;

use clathra_protocol::enclave::{Call, Destination, MAX_PAYLOAD, Name, Origin};
use libos_base::abi::net::MessageFlags;
use libos_base::abi::{Errno, Result};
use libos_base::pal::{Input, Memory, Output, Span};

use super::{Request, check};
use crate::sgx::Sgx;
use crate::sgx::handles::{Kind, Object};
use crate::sgx::processor::GuestContext;

/// The parts of `spans` that hold `length` bytes from the `skip`th on.
fn parts(spans: &[Span], skip: usize, length: usize) -> impl Iterator<Item = (u64, usize)> {
    let (mut skip, mut left) = (skip as u64, length as u64);
    let parts = spans.iter().map(move |span| {
        let skipped = span.length.min(skip);
        let taken = (span.length - skipped).min(left);
        (skip, left) = (skip - skipped, left - taken);
        (span.address.wrapping_add(skipped), taken as usize)
    });
    parts.filter(|&(_, length)| length != 0)
}

/// How much of `spans` the guest could read, or write. `EFAULT` if none of it.
fn usable(spans: &[Span], writing: bool) -> Result<usize> {
    let mut total = 0;
    for span in spans {
        let length =
            GuestContext::current().space.accessible_length(span.address, span.length, writing);
        total += length as usize;
        if length < span.length {
            return if total == 0 { Err(Errno::FAULT) } else { Ok(total) };
        }
    }
    Ok(total)
}

pub fn room_of(into: &Output<'_>) -> Result<usize> {
    match into {
        Output::Kernel(room) => Ok(room.len()),
        Output::Guest(spans) => usable(spans, true),
    }
}

/// Stores `bytes`, for which there is room, after the first `skip`.
pub fn scatter(into: &mut Output<'_>, skip: usize, mut bytes: &[u8]) -> Result {
    match into {
        Output::Kernel(room) => room[skip..][..bytes.len()].copy_from_slice(bytes),
        Output::Guest(spans) => {
            for (address, length) in parts(spans, skip, bytes.len()) {
                // SAFETY: it is a part of the guest's spans.
                unsafe { Sgx.write_guest(address, &bytes[..length]) }?;
                bytes = &bytes[length..];
            }
        }
    }
    Ok(())
}

fn gather<'a>(from: Input<'a>, skip: usize, length: usize) -> Result<Cow<'a, [u8]>> {
    match from {
        Input::Kernel(bytes) => Ok(bytes[skip..][..length].into()),
        Input::Guest(spans) => {
            let (mut bytes, mut done) = (vec![0; length], 0);
            for (address, length) in parts(&spans, skip, length) {
                // SAFETY: it is a part of the guest's spans.
                unsafe { Sgx.read_guest(address, &mut bytes[done..done + length]) }?;
                done += length;
            }
            Ok(bytes.into())
        }
    }
}

/// Moves `total` bytes a payload at a time, until a step falls short. `step` is told how many are
/// done, and how many to move. An error after the first step is left for the next call to meet.
fn in_steps(total: usize, mut step: impl FnMut(usize, usize) -> Result<usize>) -> Result<usize> {
    let mut done = 0;
    loop {
        let length = (total - done).min(MAX_PAYLOAD);
        let count =
            step(done, length).or_else(|error| if done == 0 { Err(error) } else { Ok(0) })?;
        done += count;
        if count < length || done == total {
            return Ok(done);
        }
    }
}

/// One read of at most a payload. Returns the whole length, the sender and the bytes.
pub fn read_once(
    handle: Name,
    room: usize,
    from: Origin,
) -> Result<(usize, Option<SocketAddr>, Vec<u8>)> {
    let room = room.min(MAX_PAYLOAD);
    let request = Request::new(Call::Read { handle, length: room as u32, from }).with_room(room);
    let may_wait = matches!(from, Origin::Current);
    let ((length, sender), bytes): ((u64, _), _) = request.interruptible(may_wait).send()?;
    let is_sound = match from {
        Origin::Socket(flags) if flags & MessageFlags::TRUNC.bits() != 0 => {
            length <= MAX_PAYLOAD as u64 && bytes.len() == room.min(length as usize)
        }
        _ => length == bytes.len() as u64,
    };
    check((length as usize, sender, bytes), is_sound)
}

/// At most `length` bytes of a file, which is no more than a payload.
pub fn read_file(file: &Object, offset: u64, length: usize) -> Result<Vec<u8>> {
    match &file.kind {
        Kind::Memory(memory) => Ok(memory.read(offset, length)),
        Kind::Host(name) => Ok(read_once(*name, length, Origin::At(offset))?.2),
    }
}

pub fn read(object: &Object, mut into: Output<'_>, offset: Option<u64>) -> Result<usize> {
    let room = room_of(&into)?;
    let Some(offset) = offset else {
        let (length, _, bytes) = read_once(object.name()?, room, Origin::Current)?;
        return scatter(&mut into, 0, &bytes).map(|()| length);
    };
    in_steps(room, |done, length| {
        let bytes = read_file(object, offset.saturating_add(done as u64), length)?;
        scatter(&mut into, done, &bytes).map(|()| bytes.len())
    })
}

pub fn write_once(object: &Object, bytes: &[u8], to: Destination) -> Result<usize> {
    let count = match (&object.kind, to) {
        (Kind::Memory(memory), Destination::At(offset)) => memory.write(offset, bytes)?,
        (Kind::Memory(_), _) => return Err(Errno::INVAL),
        (&Kind::Host(handle), _) => {
            let may_wait = matches!(to, Destination::Current);
            let request = Request::new(Call::Write { handle, to }).with(bytes);
            let (count, _): (u64, _) = request.interruptible(may_wait).send()?;
            check(count as usize, count <= bytes.len() as u64)?
        }
    };
    if matches!(to, Destination::At(_) | Destination::End) {
        object.changed();
    }
    Ok(count)
}

pub fn write(object: &Object, from: Input<'_>, to: Destination) -> Result<usize> {
    let total = match from {
        Input::Kernel(bytes) => bytes.len(),
        Input::Guest(spans) => usable(&spans, false)?,
    };
    in_steps(total, |done, length| {
        let to = match to {
            Destination::At(offset) => Destination::At(offset.saturating_add(done as u64)),
            other => other,
        };
        write_once(object, &gather(from, done, length)?, to)
    })
}

/// Writes all of `bytes` to a file.
pub fn write_file(file: &Object, offset: u64, bytes: &[u8]) -> Result {
    let count = write(file, Input::Kernel(bytes), Destination::At(offset))?;
    if count == bytes.len() { Ok(()) } else { Err(Errno::NOSPC) }
}

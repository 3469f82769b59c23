//! `sendmsg`, `recvmsg` and their batches, whose headers hold pointers. Control messages are as on
//! x86-64.

use std::ptr;

use libos_base::abi::{Result, nr};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::arguments::{buffers, pointer};
use super::{Context, Words, interrupt, memory};
use crate::memory::{Address, Span};

/// `struct msghdr`
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    name: Address,
    name_len: u32,
    buffers: Address,
    count: u32,
    padding: u32,
    control: Address,
    control_len: u32,
    more_padding: u32,
    flags: i32,
}

/// `struct mmsghdr`
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct BatchEntry {
    header: Header,
    len: u32,
}

/// As many messages as the kernel takes in one call.
const MAX_BATCH: u32 = 1024;

pub fn sendmsg(context: &mut Context, words: Words) -> Result<u64> {
    single(memory(context), nr::sendmsg, words)
}

pub fn recvmsg(context: &mut Context, words: Words) -> Result<u64> {
    single(memory(context), nr::recvmsg, words)
}

pub fn sendmmsg(context: &mut Context, [fd, entries, count, flags, ..]: Words) -> Result<u64> {
    batch(memory(context), nr::sendmmsg, [fd, entries, count, flags, 0, 0])
}

pub fn recvmmsg(context: &mut Context, words: Words) -> Result<u64> {
    batch(memory(context), nr::recvmmsg, words)
}

fn single(memory: Span, number: u32, [fd, header, flags, ..]: Words) -> Result<u64> {
    let slot = memory.slot::<Header>(header as Address)?;
    let header = slot.get();
    let (mut native, _buffers) = header.to_native(memory)?;
    let registers = [fd as usize, ptr::from_mut(&mut native) as usize, flags as usize, 0, 0, 0];
    // SAFETY: all that the header points to is in linear memory, or is the list of its buffers.
    let count = unsafe { interrupt::call(number, registers) }?;
    if number == nr::recvmsg {
        slot.set(header.updated(&native));
    }
    Ok(count)
}

fn batch(memory: Span, number: u32, [fd, entries, count, flags, timeout, _]: Words) -> Result<u64> {
    let slots = || memory.slots::<BatchEntry>(entries as Address, MAX_BATCH.min(count as u32));
    let headers: Vec<_> = slots()?.map(|slot| slot.get().header).collect();
    let translate = |header: &Header| {
        let (msg_hdr, buffers) = header.to_native(memory)?;
        Ok((libc::mmsghdr { msg_hdr, msg_len: 0 }, buffers))
    };
    let (mut native, _buffers): (Vec<_>, Vec<_>) =
        headers.iter().map(translate).collect::<Result<_>>()?;
    let timeout = pointer(memory, timeout as Address, size_of::<libc::timespec>() as u32)?;
    let registers =
        [fd as usize, native.as_mut_ptr() as usize, native.len(), flags as usize, timeout, 0];
    // SAFETY: as in `single`.
    let count = unsafe { interrupt::call(number, registers) }?;
    for ((slot, header), native) in slots()?.zip(headers).zip(&native).take(count as usize) {
        let header = if number == nr::recvmmsg { header.updated(&native.msg_hdr) } else { header };
        slot.set(BatchEntry { header, len: native.msg_len });
    }
    Ok(count)
}

impl Header {
    /// The kernel's form, and the list of buffers that it points to.
    fn to_native(&self, memory: Span) -> Result<(libc::msghdr, Vec<Span>)> {
        let mut buffers = buffers(memory, self.buffers, self.count)?;
        let native = libc::msghdr {
            msg_name: pointer(memory, self.name, self.name_len)? as _,
            msg_namelen: self.name_len,
            msg_iov: buffers.as_mut_ptr().cast(),
            msg_iovlen: buffers.len(),
            msg_control: pointer(memory, self.control, self.control_len)? as _,
            msg_controllen: self.control_len as usize,
            msg_flags: 0,
        };
        Ok((native, buffers))
    }

    fn updated(self, native: &libc::msghdr) -> Self {
        let control_len = native.msg_controllen as u32;
        Self { name_len: native.msg_namelen, control_len, flags: native.msg_flags, ..self }
    }
}

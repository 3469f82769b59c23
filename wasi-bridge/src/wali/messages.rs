//! `sendmsg` and `recvmsg`, whose header holds pointers. Control messages are as on x86-64.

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

pub fn sendmsg(context: &mut Context, words: Words) -> Result<u64> {
    let memory = memory(context);
    transfer(memory, nr::sendmsg, &mut memory.slot(words[1] as Address)?.get(), words)
}

pub fn recvmsg(context: &mut Context, words: Words) -> Result<u64> {
    let memory = memory(context);
    let slot = memory.slot(words[1] as Address)?;
    let mut header = slot.get();
    let count = transfer(memory, nr::recvmsg, &mut header, words)?;
    slot.set(header);
    Ok(count)
}

fn transfer(memory: Span, number: u32, header: &mut Header, words: Words) -> Result<u64> {
    let [fd, _, flags, ..] = words;
    let mut buffers = buffers(memory, header.buffers, header.count)?;
    let mut native = libc::msghdr {
        msg_name: pointer(memory, header.name, header.name_len)? as _,
        msg_namelen: header.name_len,
        msg_iov: buffers.as_mut_ptr().cast(),
        msg_iovlen: buffers.len(),
        msg_control: pointer(memory, header.control, header.control_len)? as _,
        msg_controllen: header.control_len as usize,
        msg_flags: 0,
    };
    let registers = [fd as usize, ptr::from_mut(&mut native) as usize, flags as usize, 0, 0, 0];
    // SAFETY: all that the header points to is in linear memory, or is the list of its buffers.
    let count = unsafe { interrupt::call(number, registers) }?;
    header.name_len = native.msg_namelen;
    header.control_len = native.msg_controllen as u32;
    header.flags = native.msg_flags;
    Ok(count)
}
